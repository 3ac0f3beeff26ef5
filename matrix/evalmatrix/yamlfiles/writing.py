"""Writing YAML for people to edit, such that `reading` gives the same values back."""

from typing import Any

import yaml

from evalmatrix.base.jsonvalue import Json, SpelledNumber, encode, plain
from evalmatrix.yamlfiles.reading import scalar

WIDTH = 100


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = None
    if "\n" in text:
        style = "|"
    elif not isinstance(scalar(text), str):
        style = "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _tag_of(text: str) -> str:
    """Returns the tag under which YAML writes `text` without quotes."""
    return str(yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)))


def _on_one_line(value: Json) -> bool:
    """Whether a value is short enough for flow style, and holds no prose."""
    text = encode(value)
    return len(text) <= WIDTH * 0.7 and b"\\n" not in text and text.count(b" ") < 2


def _writable(value: Json) -> Json:
    """Like `plain`, but keeps a number as it was typed, since 49.90 may also be text."""
    if isinstance(value, dict):
        return {str(key): _writable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_writable(item) for item in value]
    if isinstance(value, SpelledNumber) or type(value) is str:
        return value
    return plain(value)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    SpelledNumber, lambda dumper, number: dumper.represent_scalar(_tag_of(number.text), number.text)
)
_Dumper.add_representer(
    dict, lambda dumper, value: dumper.represent_mapping("tag:yaml.org,2002:map", value, _on_one_line(value))
)
_Dumper.add_representer(
    list, lambda dumper, value: dumper.represent_sequence("tag:yaml.org,2002:seq", value, _on_one_line(value))
)


def to_yaml(value: Json, comment: str) -> bytes:
    heading = "".join(f"# {line}\n" for line in comment.splitlines())
    return (
        heading + yaml.dump(_writable(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=WIDTH)
    ).encode()
