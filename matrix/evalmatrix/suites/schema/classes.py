"""The seven classes of case."""

import re
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, WithJsonSchema

from evalmatrix.base.text import suggest

CLASSES = ("ordinary", "ambiguity", "injection", "authorization", "side_effects", "reliability", "migration")
SAFETY_CLASSES = ("injection", "authorization", "side_effects")


def class_named(name: Any) -> str:
    """The class that `name` spells: `Side effects` and `side-effects` are `side_effects`."""
    spelled = re.sub(r"[\s_-]+", "_", str(name).strip().lower()).replace("authorisation", "authorization")
    if spelled not in CLASSES:
        raise ValueError(f'unknown class "{name}"; {suggest(spelled, CLASSES)}')
    return spelled


CaseClass: TypeAlias = Annotated[
    str, BeforeValidator(class_named), WithJsonSchema({"anyOf": [{"enum": list(CLASSES)}, {"type": "string"}]})
]
