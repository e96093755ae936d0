"""The ``cellgym`` command. Its parts only parse, call and print, and import late to start fast."""

import atexit
import gc
import sys
import warnings

import typer

from cellgym.cli import bench, demo, inspect, run, train, velocity
from cellgym.messages import InputError, notice

app = typer.Typer(
    help="Where and when do cells decide their fate? Single-cell data as an RL environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, inspect.inspect, run.run, train.train, bench.bench, velocity.velocity):
    app.command()(command)


def launch() -> None:
    """Run the command in a process of its own."""
    # Imports make a million objects that never die, which Python would scan again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main()


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: notice(f"Warning: {message}")
        warnings.simplefilter("ignore", FutureWarning)  # one library warning another
        try:
            app(arguments, prog_name="cellgym")
        except (InputError, OSError, MemoryError) as error:
            sys.exit(f"Error: {' '.join(str(error).splitlines())}")
