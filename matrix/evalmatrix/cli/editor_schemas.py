"""JSON Schemas of the files that users write, generated from the models that read them."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.provider_file import ProviderFile
from evalmatrix.run.project import ProjectFile
from evalmatrix.suites.schema.cases import CaseFile, SuiteFile


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonObject:
        """Keeps a field's default in the schema only if it is a simple value."""
        plain = isinstance(schema.get("default"), int | float | str) and schema["default"] != ""
        return super().default_schema(schema) if plain else self.generate_inner(schema["schema"])


def _schema(model: type[BaseModel]) -> JsonObject:
    return {"$schema": _Generator.schema_dialect, **model.model_json_schema(schema_generator=_Generator)}


def _suite() -> JsonObject:
    """Builds the suite schema. Cases are validated apart from their suite, after `defaults` are merged in."""
    suite = _schema(SuiteFile)
    case = CaseFile.model_json_schema(schema_generator=_Generator)
    suite["$defs"] |= case.pop("$defs") | {"Case": case}
    suite["properties"]["cases"] = {
        "anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Case"}}, {"$ref": "#/$defs/Case"}]
    }
    return suite


def schema_files() -> dict[str, str]:
    """Each file's text, by its path in a project."""
    schemas = {"suite": _suite(), "provider": _schema(ProviderFile), "project": _schema(ProjectFile)}
    return {
        f"schemas/{name}.json": json.dumps(schema, indent=1, sort_keys=True) + "\n" for name, schema in schemas.items()
    }
