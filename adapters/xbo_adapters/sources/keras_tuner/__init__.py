"""The Keras Tuner source: a tuner, an oracle or a project directory."""

from typing import Any

from xbo_adapters.sources.record import Source, lazy_function

ORACLE_FILE = "oracle.json"
# Replaces trial.json for a verification trial, so that a reloaded oracle does not count it.
VERIFICATION_FILE = "xbo_verification.json"
# The conditions that were inferred in the search from which `narrow` created a project.
CONDITIONS_FILE = "xbo_conditions.json"


def _is_keras_tuner_object(source: Any) -> bool:
    packages = ("keras_tuner.", "kerastuner.")
    return any(base.__module__.startswith(packages) for base in type(source).__mro__)


SOURCE = Source(
    name="keras_tuner",
    display_name="Keras Tuner",
    description="a Keras Tuner tuner or project directory",
    detect=_is_keras_tuner_object,
    read=lazy_function(f"{__name__}.convert", "read_run"),
    marker_file=ORACLE_FILE,
    protected_files=(
        ORACLE_FILE,
        VERIFICATION_FILE,
        CONDITIONS_FILE,
        "trial.json",
        "build_config.json",
        "tuner[0-9]*.json",
    ),
    framework_module="keras_tuner",
    extra="keras-tuner",
    describe_native_model=lazy_function(f"{__name__}.native_model", "read_native_model"),
    build_driver=lazy_function(f"{__name__}.optimizer", "create_driver"),
    named_optimizers={"keras-bayesian": "BayesianOptimization"},
)
