"""The SMAC source: a facade, its `SMBO` optimizer, a run history or an output directory."""

from typing import Any

from xbo_adapters.sources.record import Source, lazy_function

RUN_HISTORY_FILE = "runhistory.json"


def _is_smac_object(source: Any) -> bool:
    return any(base.__module__.startswith("smac.") for base in type(source).__mro__)


SOURCE = Source(
    name="smac",
    display_name="SMAC",
    description="a SMAC facade or output directory",
    detect=_is_smac_object,
    read=lazy_function(f"{__name__}.reader", "read_run"),
    marker_file=RUN_HISTORY_FILE,
    protected_files=(
        RUN_HISTORY_FILE,
        "configspace.json",
        "scenario.json",
        "intensifier.json",
        "optimization.json",
    ),
    framework_module="smac",
    extra="smac",
    describe_native_model=lazy_function(f"{__name__}.native_model", "read_native_model"),
    build_driver=lazy_function(f"{__name__}.optimizer", "create_driver"),
    named_optimizers={"smac": "HyperparameterOptimizationFacade"},
)
