"""The `parsimon` command. These modules import nothing heavy until a command runs."""

import atexit
import gc
import io
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import typer

from parsimon.cli.demo import demo
from parsimon.cli.fit import FitOptions
from parsimon.cli.graph import GraphOptions
from parsimon.cli.options import command
from parsimon.cli.output import note, transcript
from parsimon.cli.predict import PredictOptions
from parsimon.cli.reproduce import ReproduceOptions
from parsimon.cli.smooth import SmoothOptions

app = typer.Typer(
    help="Fit sparse and structured models, and see how far their structure can be trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("fit")(command(FitOptions))
app.command("graph")(command(GraphOptions))
app.command("smooth")(command(SmoothOptions))
app.command("predict")(command(PredictOptions))
app.command("reproduce")(command(ReproduceOptions))
app.command()(demo)


def _show_version(wanted: bool) -> None:
    if wanted:
        import parsimon

        print(f"parsimon {parsimon.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    note(f"Warning: {message}")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _leave(statuses: list[Any]) -> None:
    """After the other exit handlers of a job that went well. Taking the libraries apart would cost a tenth of it."""
    if statuses == [0]:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)


def main(arguments: list[str] | None = None) -> None:
    statuses: list[Any] = []
    if arguments is None:  # the process is ours, and full collections over the imported libraries cost a second
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
        atexit.register(_leave, statuses)
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():  # Windows would use its old code page
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    transcript.begin(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="parsimon", windows_expand_args=False)  # in --target 'a*', * is for columns
    except (ValueError, OSError, MemoryError) as error:
        note(*getattr(error, "__notes__", ()), f"Error: {_cause(error)}")
        sys.exit(1)
    except SystemExit as ending:
        if ending.code == 130:  # Ctrl-C: do not wait for worker threads
            note("Interrupted.")
            os._exit(130)
        statuses.append(ending.code)
        raise
