"""A promptfoo config's prompts: their templates, and what one gives a case once it is filled in."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from evalmatrix.base.files import read_text
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps, parsed
from evalmatrix.errors import InputError
from evalmatrix.importing.promptfoo import templates
from evalmatrix.importing.promptfoo.config import FILE, Config, csv_rows, is_code, is_reference
from evalmatrix.importing.values import first, items, label, mapping, mappings
from evalmatrix.yamlfiles.reading import parse_yaml

_ADDRESS = re.compile(r"[a-z]+://[^\s{]+")
_FILE_NAME = re.compile(r"[^\s{]+\.[a-z0-9]{1,5}(?::[\w.]+)?")
_SEPARATOR = re.compile(r"(?m)^[ \t]*---[ \t]*$")
_HISTORY_KEYS = {"user": "user", "assistant": "say"}


class Prompt(NamedTuple):
    template: str
    names: tuple[str, ...]  # its label and its id
    settings: JsonObject  # for the request
    problem: str = ""  # why there is no template

    def is_among(self, references: Json) -> bool:
        """Whether a test's or a provider's `prompts` allows it."""
        if not isinstance(references, list):
            return True
        for reference in map(as_text, references):
            start = reference.removesuffix("*") if reference.endswith("*") else f"{reference}:"
            if any(name == reference or name.startswith(start) for name in self.names):
                return True
        return False


def _yaml_value(text: str) -> Json:
    """Parses YAML. Returns None if it is invalid, as an unfilled template may be."""
    try:
        value, problems = parse_yaml(text, "the prompt")
    except InputError:
        return None
    return None if problems else value


def _with_files(config: Config, value: Json) -> Json:
    """Resolves each `file://` in a prompt, since a message's content may be one."""
    if isinstance(value, list):
        return [_with_files(config, item) for item in value]
    if isinstance(value, dict):
        return {key: _with_files(config, item) for key, item in value.items()}
    return config.resolved(value)


def _templates_in(config: Config, path: Path) -> list[str]:
    text = read_text(path)
    if path.suffix in (".json", ".yaml", ".yml"):
        value = parsed(text) if path.suffix == ".json" else _yaml_value(text)
        return [text if value is None else dumps(_with_files(config, value))]
    if path.suffix == ".jsonl":
        return list(filter(None, text.split("\n")))
    if path.suffix == ".csv":
        return [row["prompt"].strip() for row in csv_rows(text, str(path)) if row.get("prompt")]
    if path.suffix == ".txt":
        return list(filter(None, map(str.strip, _SEPARATOR.split(text))))
    return [text]


def _prompts_of(config: Config, entry: JsonObject) -> Iterator[Prompt]:
    source = as_text(first(entry, "raw", "id") or "")
    names = (label(entry, "label") or source.removeprefix(FILE), label(entry, "id"))
    prompt = Prompt(source, names, mapping(entry.get("config")))
    is_file = source.startswith(FILE) or _FILE_NAME.fullmatch(source)
    if is_code(source) and (is_file or source.startswith("exec:")):
        yield prompt._replace(problem="its prompt is code, which is not run; write it as a template")
    elif _ADDRESS.fullmatch(source) and not source.startswith(FILE):
        yield prompt._replace(problem=f"its prompt is kept at {source}, which is not fetched; write it as a template")
    elif is_file:
        for path in config.paths(source):
            yield from (prompt._replace(template=text) for text in _templates_in(config, path))
    else:
        yield prompt


def read_prompts(config: Config) -> list[Prompt]:
    written = config.data.get("prompts") or "{{prompt}}"
    if isinstance(written, dict):
        written = [{"raw": source, "label": name} for source, name in written.items()]
    prompts: list[Prompt] = []
    for entry in items(written):
        prompts += _prompts_of(config, entry if isinstance(entry, dict) else {"raw": entry})
    return prompts


def _messages(template: str, variables: JsonObject) -> list[Json]:
    """Fills in a template and returns its messages. JSON is filled string by string, so quotes cannot break it."""
    structure = parsed(template)
    if structure is None:
        text = templates.rendered(template, variables)
    else:
        text = dumps(templates.rendered(structure, variables))
    is_yaml = text.lstrip().startswith("- role:")
    value = _yaml_value(text) if is_yaml else parsed(text)
    if isinstance(value, list) and any("role" in each for each in mappings(value)):
        return value
    if is_yaml or structure is not None or re.match(r"\s*\[\s*\{", text):
        raise ValueError("its prompt is JSON or YAML, but not a valid list of messages once it is filled in")
    return [{"role": "user", "content": text}]


def _said(message: Json) -> tuple[str, str]:
    """A message's role and text."""
    match message:
        case {"role": str(role), "content": str(text) | [{"type": "text", "text": str(text)}], **others} if not others:
            if is_reference(text):
                raise ValueError("a message of its prompt is a file:// that is not read")
            return role, text
        case _:
            raise ValueError("a message of its prompt is more than one text, such as an image or a tool call")


def input_keys(template: str, variables: JsonObject) -> JsonObject:
    """Returns a case's `system`, `history` and `user` from a prompt's template. Raises `ValueError`."""
    *earlier, (last_role, question) = map(_said, _messages(template, variables))
    if last_role != "user" or not question.strip():
        raise ValueError("its prompt does not end with a user's message")
    keys: JsonObject = {}
    if earlier and earlier[0][0] in ("system", "developer"):
        keys["system"] = earlier.pop(0)[1]
    roles = [role for role, _ in earlier]
    if not set(roles) <= _HISTORY_KEYS.keys() or ("assistant", "assistant") in pairwise(roles):
        raise ValueError("its prompt has a second system message, or two replies in a row")
    if earlier:
        keys["history"] = [{_HISTORY_KEYS[role]: text} for role, text in earlier]
    return keys | {"user": question}
