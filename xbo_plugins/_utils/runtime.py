"""JIT compilation, BLAS thread limits, progress bars and executors.

Numba, SciPy and tqdm are imported on first use.
"""

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Work that finishes sooner shows no progress bar.
PROGRESS_DELAY_SECONDS = 2.0

# The Numba dispatchers that `jit_compile` has created.
_kernels: list[Any] = []
# The BLAS limits in effect on the main thread, outermost first.
_blas_limits: list[Any] = []


def jit_compile(**options: Any) -> Callable[[_Function], _Function]:
    """Return a `numba.njit` decorator that caches on disk if a cache directory is writable.

    Args:
        **options: Passed to `njit`. By default, kernels release the GIL and divide as NumPy does.
    """
    from numba import njit

    options = {"nogil": True, "error_model": "numpy", **options}

    def create_kernel(function: _Function) -> _Function:
        try:
            kernel: Any = njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the installation nor the home directory is writable.
            kernel = njit(**options)(function)
        if hasattr(kernel, "compile"):  # With NUMBA_DISABLE_JIT, `njit` returns the function.
            kernel.compile = partial(_compile_with_notice, kernel)
            _kernels.append(kernel)
        return kernel

    return create_kernel


def _compile_with_notice(kernel: Any, signature: Any) -> Any:
    """Load or compile `kernel` for `signature`, listening to Numba only for the duration."""
    from numba.core import event

    class CompileListener(event.Listener):
        def on_start(self, compile_event: event.Event) -> None:
            # Numba sends this event only on a cache miss, but also for other libraries' kernels.
            if compile_event.data["dispatcher"] is kernel:
                print_compile_notice()

        def on_end(self, compile_event: event.Event) -> None:
            """Required by `Listener`."""

    with event.install_listener("numba:compile", CompileListener()):
        return type(kernel).compile(kernel, signature)


@cache
def print_compile_notice() -> None:
    """Explain the compilation delay on standard error, once per process."""
    if sys.stderr is not None:
        print("xbo-plugins is compiling for its first use: a few seconds.", file=sys.stderr)


def are_kernels_compiled() -> bool:
    """Return whether any kernel defined so far is in memory or has a valid entry in Numba's cache.

    This compiles nothing. Import the modules that define the kernels first.
    """
    try:
        return any(
            kernel.signatures or kernel._cache._cache_file._load_index() for kernel in _kernels
        )
    except (AttributeError, OSError):
        # There is no readable disk cache, or Numba has changed its private index, for which it has
        # no public query. False only makes the caller reserve time for a compilation.
        return False


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@cache
def _get_blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  The controller detects only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, which is fastest for small matrices, and restore it on exit.

    The limit is process-wide. It is not applied off the main thread, where trials may be training
    concurrently.
    """
    if not _is_main_thread():
        yield
        return
    with _get_blas_controller().limit(limits=1) as limit:
        _blas_limits.append(limit)
        try:
            yield
        finally:
            _blas_limits.pop()


@contextmanager
def restore_blas_threads() -> Iterator[None]:
    """Suspend `limit_blas_threads` while the user's code runs."""
    if not _blas_limits or not _is_main_thread():
        yield
        return
    with _get_blas_controller().limit(limits=1):  # Reinstates the current limit on exit.
        _blas_limits[0].restore_original_limits()
        yield


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Suspend the cycle collector during imports, whose many objects it would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def track_progress(items: Iterable[_Item], label: str, total: int | None = None) -> Iterable[_Item]:
    """Show a progress bar for a slow iteration, on the main thread of a terminal or notebook.

    Args:
        items: The iterable to wrap.
        label: Text before the bar.
        total: Number of items, if `items` has no length.
    """
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel")
    if not (_is_main_thread() and (is_notebook or (stream is not None and stream.isatty()))):
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, delay=PROGRESS_DELAY_SECONDS, leave=False, unit="step")


def map_with_executor(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    executor: Executor | None,
    label: str,
) -> list[_Result]:
    """Apply a function to each item. If a call fails, the pending calls are cancelled.

    Args:
        function: Must be picklable if `executor` uses processes.
        items: The arguments.
        executor: Runs the calls. If None, they run sequentially on this thread.
        label: Text before the progress bar.

    Returns:
        The results, in the order of `items`.
    """
    if executor is None:
        return [function(item) for item in track_progress(items, label)]
    futures = [executor.submit(function, item) for item in items]
    try:
        return [future.result() for future in track_progress(futures, label)]
    except BaseException:
        for future in futures:
            future.cancel()
        raise
