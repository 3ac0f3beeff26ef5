"""A promptfoo config's prompt: its template, and what that gives a case once it is filled in."""

import re
from pathlib import Path

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.errors import InputError
from evalmatrix.importing import signs
from evalmatrix.importing.inputs import read_input
from evalmatrix.importing.logs import Log
from evalmatrix.importing.promptfoo.config import FILE, Config, csv_rows, is_code
from evalmatrix.importing.values import decoded, first, items
from evalmatrix.transcript import Assistant, User
from evalmatrix.yamlfiles.reading import parse_yaml

_ADDRESS = re.compile(r"[a-z]+://\S+")
_FILE_NAME = re.compile(r"[^\s{]+\.[a-z0-9]{1,5}(?::[\w.]+)?")


def _messages_in(text: str) -> Json:
    """The list of messages that a text spells out in JSON or YAML; else the text."""
    if isinstance(decoded(text), list):
        return decoded(text)
    if not re.search(r"\A(?:\s*(?:#.*|---)\n)*\s*- role:", text):
        return text
    try:
        messages, problems = parse_yaml(text, "the prompt")
    except InputError:
        return text
    return text if problems else messages


def _templates_in(config: Config, reference: str) -> list[str]:
    text = config.text_of(reference)
    suffix = Path(reference).suffix
    if suffix == ".jsonl":
        return text.split("\n")
    if suffix == ".csv":
        return [as_text(row.get("prompt") or next(iter(row.values()))) for row in csv_rows(text, reference)]
    if suffix in (".md", ".j2", ".yaml", ".yml"):
        return [text]
    return text.split("\n---\n")


def first_template(config: Config) -> tuple[Json, int]:
    """Also how many prompts there are, as far as they were read."""
    written = config.data.get("prompts") or "{{prompt}}"
    prompts = list(written) if isinstance(written, dict) else items(written)
    prompt = prompts[0]
    if isinstance(prompt, dict):
        prompt = first(prompt, "raw", "id")
    if not isinstance(prompt, str):
        return prompt, len(prompts)
    is_file = prompt.startswith(FILE) or _FILE_NAME.fullmatch(prompt)
    if is_code(prompt) and (is_file or prompt.startswith("exec:")):
        raise InputError(f"{config.name}: its prompt is code, which is not run; write it as a template")
    if _ADDRESS.fullmatch(prompt) and not prompt.startswith(FILE) and "{{" not in prompt:
        raise InputError(f"{config.name}: its prompt is kept at {prompt}, which is not fetched; write it as a template")
    if is_file:
        prompts[:1] = _templates_in(config, prompt) or [""]
        prompt = prompts[0]
    return _messages_in(prompt), len(prompts)


def input_keys(prompt: Json) -> JsonObject:
    """A filled-in prompt, which is a text or a list of messages, as keys of a case. Raises `ValueError`."""
    if isinstance(prompt, str):
        prompt = _messages_in(prompt)
    log = read_input(prompt) if isinstance(prompt, list) else None
    if isinstance(prompt, str) and (signs.is_garbled(prompt) or prompt.startswith("- role:")):
        raise ValueError("its prompt is no longer a valid list of messages once it is filled in")
    log = log or Log(messages=[User(as_text(prompt))])
    question = log.messages[-1] if log.messages else None
    if not isinstance(question, User) or not question.text.strip():
        raise ValueError("its prompt does not end with a user's message")
    if log.call_count:
        raise ValueError("its prompt holds tool calls; import that conversation as a log")
    keys: JsonObject = {"system": log.system} if log.system else {}
    for message in log.messages[:-1]:
        if isinstance(message, User):
            keys.setdefault("history", []).append({"user": message.text})
        elif isinstance(message, Assistant):
            keys.setdefault("history", []).append({"say": message.text})
    return keys | {"user": question.text}
