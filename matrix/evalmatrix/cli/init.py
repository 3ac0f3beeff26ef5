from pathlib import Path

import click

from evalmatrix.cli.output import say
from evalmatrix.errors import InputError

STARTER = Path(__file__).parent.parent / "starter"


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--schemas", "only_schemas", is_flag=True, help="Only write the editor schemas anew, as after an upgrade."
)
def init(folder: Path, only_schemas: bool) -> None:
    """Make a small working project."""
    import shlex

    from evalmatrix.cli.editor_schemas import schema_files

    starter = {
        path.relative_to(STARTER).as_posix(): path.read_text("utf-8") for path in sorted(STARTER.rglob("*.yaml"))
    }
    files = schema_files() if only_schemas else starter | schema_files()
    if not only_schemas and (taken := [folder / name for name in files if (folder / name).exists()]):
        raise InputError(f"{taken[0]}: exists already, and init overwrites nothing; name an empty folder")
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
            say(f"wrote {folder / name}")
        (folder / "results").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}; name another folder") from None
    if not only_schemas:
        enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
        say(f"\nNext, on the simulator and with no key: {enter}evalmatrix run")
