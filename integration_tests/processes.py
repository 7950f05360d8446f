"""Python processes and local servers for tests."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 300


@contextmanager
def start_process(arguments, directory, **environment):
    """Start Python with `arguments` in `directory`, and kill it on leaving the block."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=directory, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def make_script_arguments(code):
    return ["-c", textwrap.dedent(code)]


def read_output(process, expected_status=0):
    output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert process.returncode == expected_status, output
    return output


def run_process(arguments, directory, expected_status=0):
    with start_process(arguments, directory) as process:
        return read_output(process, expected_status)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    process.kill()
    raise AssertionError(f"The server did not start:\n{process.communicate()[0]}")
