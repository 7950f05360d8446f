"""Progress bars, executors and JIT compilation."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from xbo_plugins._utils import runtime


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay_seconds", "is_shown"),
    [(FakeTerminal, 0, True), (FakeTerminal, 60, False), (io.StringIO, 0, False)],
)
def test_progress_bar_appears_only_for_slow_work_on_terminal(
    monkeypatch, stream, delay_seconds, is_shown
):
    monkeypatch.setattr("sys.stderr", stderr := stream())
    monkeypatch.setattr(runtime, "PROGRESS_DELAY_SECONDS", delay_seconds)
    assert runtime.map_with_executor(abs, [-1, 2], None, "Counting") == [1, 2]
    assert ("Counting" in stderr.getvalue()) == is_shown


def test_map_with_executor_propagates_exceptions():
    with ThreadPoolExecutor(1) as executor, pytest.raises(ZeroDivisionError):
        runtime.map_with_executor(lambda number: 1 / number, [1, 0, 2], executor, "Dividing")


KERNEL_SCRIPT = """
from numba.core import event
from xbo_plugins._utils.runtime import are_kernels_compiled, jit_compile

listeners = list(event._registered["numba:compile"])

@jit_compile()
def add_one(number):
    return number + 1

print(are_kernels_compiled(), add_one(1), add_one(0.5), are_kernels_compiled())
assert event._registered["numba:compile"] == listeners
"""


def test_jit_compile_reports_only_cache_misses_and_leaves_no_listener(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (script := tmp_path / "kernel.py").write_text(KERNEL_SCRIPT)
    cold, warm = (
        subprocess.run([sys.executable, script], check=True, capture_output=True, text=True)
        for _ in range(2)
    )
    assert (cold.stdout, cold.stderr.count("is compiling")) == ("False 2 1.5 True\n", 1)
    assert (warm.stdout, warm.stderr.count("is compiling")) == ("True 2 1.5 True\n", 0)
