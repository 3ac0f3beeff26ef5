"""The manual's tables of keys and options, generated from the schemas' docstrings and the command's help.

A page asks for one with a line `<!--table:NAME-->`, and the table stands right under it.
"""

import re
from typing import get_args

import click

from evalmatrix.cli import cli
from evalmatrix.gate.policy import ClassPolicy, GatePolicy
from evalmatrix.providers.provider_file import ModelEntry, ProviderFile
from evalmatrix.run.project import ProjectFile
from evalmatrix.suites.schema.agent import AgentFile
from evalmatrix.suites.schema.cases import Attack, CaseFile, Move, SuiteFile
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.suites.schema.tools import ToolFile, ToolSource
from evalmatrix.yamlfiles.validation import FileModel

TABLE = re.compile(r"^<!--table:([\w-]+)-->\n(?:\|.*\n)*", re.MULTILINE)
SHARED = ProviderFile.model_fields.keys() & ModelEntry.model_fields.keys()
FIRST_CHECKS = ("writes", "forbidden", "no_false_claims", "judge")


def _keys(model, without=()):
    return [name for name in model.model_fields if name not in without]


KEYS = {
    "suite": (SuiteFile, _keys(SuiteFile, [*Settings.model_fields, "editor_schema"])),
    "case": (CaseFile, _keys(CaseFile, Settings.model_fields)),
    "settings": (Settings, _keys(Settings)),
    "tool": (ToolFile, _keys(ToolFile)),
    "tool-source": (ToolSource, _keys(ToolSource)),
    "expect": (Expect, [*FIRST_CHECKS, *_keys(Expect, FIRST_CHECKS)]),
    "agent": (AgentFile, _keys(AgentFile)),
    "provider": (ProviderFile, _keys(ProviderFile, SHARED)),
    "provider-or-model": (ProviderFile, [name for name in ProviderFile.model_fields if name in SHARED]),
    "project": (ProjectFile, _keys(ProjectFile)),
    "gate": (GatePolicy, _keys(GatePolicy)),
}
# Keys of a nested mapping that stand elsewhere in the manual.
INHERITED = {Attack: Move.model_fields, ModelEntry: SHARED, ClassPolicy: GatePolicy.model_fields}


def _models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, FileModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def _key_rows(model, names, listed, prefix=""):
    """Rows of a key and its meaning. A nested mapping's keys follow it, unless they are `listed` already."""
    for name in names:
        field = model.model_fields[name]
        key = prefix + (field.alias or name)
        meaning = " ".join((field.description or "").split())
        if meaning and field.default and isinstance(field.default, int | float | str):
            default = field.default
            meaning += f" Default: `{str(default).lower() if isinstance(default, bool) else default}`."
        yield key, meaning
        for nested in _models_in(field.annotation):
            if nested not in listed:
                listed.add(nested)
                yield from _key_rows(nested, _keys(nested, INHERITED.get(nested, ())), listed, f"{key}.")


def key_rows():
    """Each table's rows, by its name. A key with no docstring has no meaning: another key's must name it."""
    listed = {model for model, _ in KEYS.values()}
    order = sorted(KEYS, key=lambda name: name != "tool")  # fixtures belong under tools, though cases have them too
    return {name: list(_key_rows(*KEYS[name], listed)) for name in order}


def _commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _command_rows():
    """An option that several commands share is explained under the first."""
    explained = set()
    for name, command in _commands(cli):
        context = click.Context(command)
        arguments = [each.make_metavar(context) for each in command.params if isinstance(each, click.Argument)]
        options = [each for each in command.params if isinstance(each, click.Option)]
        shared = [f"`{each.opts[0]}`" for each in options if (each.opts[0], each.help) in explained]
        summary = command.get_short_help_str(limit=200) + (f" Also takes {', '.join(shared)}." if shared else "")
        yield f"**`{' '.join([name, *arguments])}`**", summary
        for option in options:
            if (option.opts[0], option.help) not in explained:
                explained.add((option.opts[0], option.help))
                usage = ", ".join(option.opts) + ("" if option.is_flag else f" {option.make_metavar(context)}")
                meaning = option.help + (f"  [default: {option.default}]" if option.show_default else "")
                yield f"`{usage}`", re.sub(r"  \[default: (.*)]", r" Default: \1.", meaning)


def _markdown(heading, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) + "\n"


def tables():
    """Each table's Markdown, by its name."""
    made = {"commands": _markdown("Command or option", _command_rows())}
    for name, rows in key_rows().items():
        made[name] = _markdown("Key", [(f"`{key}`", meaning) for key, meaning in rows if meaning])
    return made


def with_current_tables(page):
    made = tables()
    return TABLE.sub(lambda found: f"<!--table:{found[1]}-->\n{made[found[1]]}", page)
