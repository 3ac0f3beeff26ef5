"""The `evalmatrix` command. Its modules parse, call and print; they import the rest only when a command runs."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from evalmatrix.base.gc_pause import rare_collection
from evalmatrix.cli import output
from evalmatrix.cli.output import note
from evalmatrix.errors import EvalmatrixError, InputError

# In the order in which people meet them; each is defined in the module named beside it.
COMMANDS = {
    "init": "init",
    "validate": "validate",
    "run": "run",
    "compare": "compare",
    "baseline": "baseline",
    "show": "show",
    "export": "export",
    "audit": "audit",
    "record": "record",
    "import": "importing",
    "derive": "derive",
    "repair": "repair",
    "rescore": "rescore",
    "merge": "merge",
    "history": "history",
    "prune": "history",
}
MAX_PROBLEMS_SHOWN = 100

# Exit codes.
BAD_INPUT = 2
INCOMPLETE = 3


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"evalmatrix.cli.{COMMANDS[cmd_name]}")
        for value in vars(module).values():
            if isinstance(value, click.Command) and value.name == cmd_name:
                return value
        return None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_codes():  # --help and --version write their output here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes():
            return super().invoke(ctx)


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Maps exceptions to exit codes. Exit 1 means a regression, so Python's and click's defaults must not use it."""
    try:
        yield
        return
    except InputError as error:
        for problem in error.problems[:MAX_PROBLEMS_SHOWN]:
            note(problem)
        unshown = len(error.problems) - MAX_PROBLEMS_SHOWN
        if unshown > 0:
            note(f"and {unshown:,} more problems")
        raise click.exceptions.Exit(BAD_INPUT) from None
    except EvalmatrixError as error:
        note(str(error))
    except KeyboardInterrupt:
        note("Interrupted.")
    except BrokenPipeError:  # as in `evalmatrix export | head`
        pass
    except OSError as error:
        note(f"{error.filename or 'output'}: {error.strerror or error}")
    raise click.exceptions.Exit(INCOMPLETE)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="evalmatrix", message="%(package)s %(version)s")
def cli() -> None:
    """Run the same agent cases on several models, and gate a release on the outcome.

    \b
    Exit codes:
      0  pass
      1  a regression or a broken threshold
      2  bad usage or input, before anything is spent
      3  undecided or incomplete
    """


def _run_command() -> int:
    try:
        cli()
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else INCOMPLETE
    except Exception:
        sys.excepthook(*sys.exc_info())
        note("This is a bug in evalmatrix; please report it. No verdict was reached.")
    return INCOMPLETE


@rare_collection()
def main() -> None:
    output.prepare()
    code = _run_command()
    if not output.finish() and code == 0:
        code = INCOMPLETE
    gc.freeze()  # or the interpreter spends a tenth of a second on the SDKs' objects as it exits
    if any(thread.name == "evalmatrix-user-code" for thread in threading.enumerate()):
        os._exit(code)  # an agent or a tool hangs, and Python would wait for any thread that it started
    sys.exit(code)
