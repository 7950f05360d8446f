"""Real Ray Tune searches, on a Ray instance that uses only the loopback interface."""

import os
import secrets
import sys
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest import mock

RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every platform, the node address is loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    # A process caches its token, so every instance needs the same one.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextmanager
def start_ray():
    """Start a single-worker Ray instance, yield `ray.tune`, and shut the instance down."""
    with (
        TemporaryDirectory() as temp_directory,
        mock.patch.dict(os.environ, RAY_ENVIRONMENT, HOME=temp_directory),  # Ray writes to ~/.ray.
    ):
        import ray
        from ray import tune
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        assert not ENABLE_RAY_CLUSTER, "Ray was imported before its environment was set."
        # Even without the dashboard and usage statistics, this server queries the metadata
        # addresses of cloud providers. Tune does not need it.
        with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
            ray.init(
                address="local",
                num_cpus=1,
                num_gpus=0,
                object_store_memory=100 * 2**20,
                resources={"TPU": 0},
                include_dashboard=False,
                configure_logging=False,
                log_to_driver=False,
                _temp_dir=temp_directory,
            )
        try:
            yield tune
        finally:
            ray.shutdown()


def run_search(trainable, param_space, directory, *, callbacks=None, stop=None, **tune_options):
    """Run a seeded search in `directory`/experiment, within `start_ray`, and return its results."""
    from ray import cloudpickle, tune
    from ray.tune.search import BasicVariantGenerator

    # A worker cannot import a test module, so its functions are sent by value.
    if module := sys.modules.get(trainable.__module__):
        cloudpickle.register_pickle_by_value(module)
    options = {"search_alg": BasicVariantGenerator(random_state=0), **tune_options}
    return tune.Tuner(
        trainable,
        param_space=param_space,
        tune_config=tune.TuneConfig(reuse_actors=True, **options),
        run_config=tune.RunConfig(
            name="experiment",
            storage_path=str(directory),
            verbose=0,
            callbacks=callbacks,
            stop=stop,
        ),
    ).fit()
