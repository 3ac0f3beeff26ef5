from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalmatrix.cli.output import note, say
from evalmatrix.errors import InputError

if TYPE_CHECKING:
    from evalmatrix.importing.first_suite import InitOptions

STARTER = Path(__file__).parent.parent / "starter"
GREETING = "Hello! What can you help me with?"


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path))
@click.option("--schemas", "only_schemas", is_flag=True, help="Only renew the editor schemas, as after an upgrade.")
@click.option("--agent", metavar="AGENT", help="Write a first suite for your own agent: app.py:answer, or a command.")
@click.option("--say", "says", multiple=True, metavar="TEXT", help="What the user says to it; repeatable.")
@click.option(
    "-t",
    "--target",
    metavar="PROVIDER:MODEL",
    help="The model that answers. Left out: the agent's own if its key is set, else a simulated one.",
)
@click.option("--read", "reads", multiple=True, metavar="TOOL", help="Run this read tool once, and record its result.")
@click.option("--live", multiple=True, metavar="TOOL", help="Let the agent run this tool in every trial.")
@click.option("--interpreter", metavar="PYTHON", help="The agent's Python. Left out: .venv's, else evalmatrix's.")
@click.option("--http", metavar="PATH", help="The command is a service: post each turn to this path.")
@click.option("--answer", metavar="FIELD", help="Where the answer is in the service's reply, as in reply.text.")
def init(folder: Path, only_schemas: bool, **options: Any) -> None:
    """Make a small working project, or a first suite for your own agent."""
    from evalmatrix.cli.editor_schemas import schema_files

    if options["agent"] is None and any(options.values()):
        raise InputError("these options describe your own agent; name it with --agent")
    if only_schemas:
        _write(folder, schema_files())
        return
    files = _starter_files() | schema_files()
    if options["agent"] is not None:
        from evalmatrix.importing.first_suite import InitOptions

        options["says"] = options["says"] or [GREETING]
        _init_for_agent(folder, files, InitOptions(**options))
    else:
        _refuse_to_overwrite([folder / name for name in files], "name an empty folder")
        _write(folder, files)
    say(f"\nNext, on the simulator and with no key: {_entering(folder)}evalmatrix run")


def _starter_files() -> dict[str, str]:
    paths = sorted(STARTER.rglob("*.yaml"))
    return {path.relative_to(STARTER).as_posix(): path.read_text("utf-8") for path in paths}


def _refuse_to_overwrite(paths: list[Path], remedy: str) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path}: exists already, and init overwrites nothing; {remedy}")


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
            say(f"wrote {folder / name}")
        (folder / "results").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}; name another folder") from None


def _entering(folder: Path) -> str:
    import shlex

    if folder == Path():
        return ""
    return f"cd {shlex.quote(str(folder))} && "


def _init_for_agent(folder: Path, starter: dict[str, str], options: "InitOptions") -> None:
    """Writes a first suite for an agent, and the starter files if the project is new.

    A failure removes the suite and its recording, but leaves the starter files.
    """
    from evalmatrix.base.files import shown
    from evalmatrix.importing.first_suite import FirstSuite
    from evalmatrix.run.project import SETTINGS_FILES, Project

    is_new = not any((folder / name).exists() for name in SETTINGS_FILES)
    files = {}
    for name, text in starter.items():
        if is_new and not name.startswith("suites/") and not (folder / name).exists():
            files[name] = text
    project = Project(folder)
    suite = FirstSuite(project, options, note)
    made = [suite.path, suite.path.with_suffix(".recorded.yaml")]
    _refuse_to_overwrite(made, "move it, or name another folder")
    _write(folder, files)
    suite.path.parent.mkdir(exist_ok=True)
    try:
        target = suite.write()
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.unlink()
        raise
    for path in filter(Path.exists, made):
        say(f"wrote {shown(path)}")
    if not target:
        note("No model took part, as no key is set and no -t was given, so the case holds a stand-in reply.")
