"""Terminal and file output: results go to stdout and files, progress and errors to stderr."""

import ast
import csv
import io
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from xbo_adapters.errors import OptionError, XboError, redact_passwords
from xbo_adapters.sources import SOURCES
from xbo_plugins.cli.options import PrintOptions

Log = Callable[[str], None]

# The repr of a string.
_STRING = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'


def print_message(message: str) -> None:
    """Print `message` to stderr, with control characters escaped and without passwords."""
    from xbo_plugins._utils.formatting import escape_unprintable

    print(escape_unprintable(redact_passwords(message)), file=sys.stderr, flush=True)


def format_error(error: Exception) -> str:
    """Describe `error` in one line, with Python keywords such as `study=` written as `--study`."""
    from xbo_plugins._utils.validation import Options

    if hasattr(error, "format_message"):  # Typer's usage errors have no public base class.
        text = f"{error.format_message().rstrip('.')}. See --help."
    elif isinstance(error, XboError | OSError):
        names = "|".join([*Options.__annotations__, "objectives", "directions"])
        pattern = (
            rf"(?<!\S)({names})=({_STRING}|\[(?:{_STRING})(?:, (?:{_STRING}))*\]|(?=[\s.,;]|$))"
        )
        text = re.sub(pattern, lambda match: _format_flag(match[1], match[2]), str(error))
    elif isinstance(error, MemoryError):
        text = "There is not enough memory. Free some, or explain a smaller search."
    else:
        text = f"Unexpected {type(error).__name__}: {error}. Set XBO_TRACEBACK=1 for the traceback."
    return " ".join(text.splitlines())


def _format_flag(name: str, literal: str) -> str:
    """Write the keyword `name` with the `literal` of a string or list as shell arguments."""
    flag = f"--{name.replace('_', '-')}"
    if not literal:
        return flag
    if isinstance(value := ast.literal_eval(literal), list):
        csv.writer(buffer := io.StringIO(), lineterminator="").writerow(value)
        value = buffer.getvalue()
    return f"{flag} {shlex.quote(value)}"


@contextmanager
def report_progress(options: PrintOptions) -> Iterator[Log]:
    """Yield a progress logger that obeys `options`, and send what libraries print to stderr."""
    with redirect_stdout(sys.stderr):
        yield (lambda message: None) if options.quiet else print_message


def check_output_paths(
    paths: Sequence[Path], inputs: Sequence[str], suffixes: Collection[str] = ()
) -> list[Path]:
    """Validate the output paths before any work is done.

    Args:
        paths: The files to write.
        inputs: The paths and URLs that the command reads.
        suffixes: The allowed suffixes; by default those of an explanation.

    Returns:
        `paths` with `~` expanded.

    Raises:
        OptionError: If a path is not writable, is an input, or is a framework's own file.
    """
    from xbo_plugins.report.renderers.formats import FILE_SUFFIXES, check_output_path

    paths = [check_output_path(path, suffixes or FILE_SUFFIXES) for path in paths]
    input_paths = [Path(text).expanduser() for text in inputs if "://" not in text]
    protected = [pattern for source in SOURCES.values() for pattern in source.protected_files]
    for path in filter(Path.exists, paths):
        is_input = any(other.exists() and other.samefile(path) for other in input_paths)
        if is_input or any(map(path.resolve().match, protected)):
            raise OptionError(
                f"Cannot save {str(path)!r}: that would replace an input. Choose another name."
            )
    return paths


def write_result(
    render: Callable[[str], str], paths: Sequence[Path], options: PrintOptions
) -> None:
    """Save a result and then print it, so that a closed pipe cannot prevent saving.

    Args:
        render: Maps a file suffix to the result in that format.
        paths: The files to write.
        options: Whether to print JSON, and whether to list the saved files.
    """
    from xbo_plugins.report.renderers.formats import TEXT_SUFFIX
    from xbo_plugins.results.storage import write_atomically

    for path in paths:
        write_atomically(path, render(path.suffix))
    text = render(".json" if options.as_json else TEXT_SUFFIX)
    # Escape the characters that the terminal's encoding lacks.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    if paths and not options.quiet:
        print_message(f"Saved {', '.join(map(str, paths))}.")
