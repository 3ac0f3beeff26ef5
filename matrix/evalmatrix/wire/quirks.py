"""What sets one format apart from the others, as data."""

from collections.abc import Mapping
from typing import NamedTuple


class SchemaRules(NamedTuple):
    """What a vendor demands of a schema that it is to enforce: a strict tool's, or an answer's."""

    closed_objects: bool = False  # each object needs `additionalProperties: false`
    all_required: bool = False
    typed_items: bool = False
    recursion: bool = True
    refused: frozenset[str] = frozenset()  # keywords
    formats: frozenset[str] | None = None  # None: any
    lookaround: bool = True  # in a `pattern`
    backreferences: bool = True  # likewise, with word boundaries
    most_min_items: int | None = None
    plain_composition: bool = False  # scalars in `enum`, `$ref`s within the schema, `anyOf` alone, a flat `allOf`
    enforced: frozenset[str] | None = None  # keywords; others are accepted but not enforced. None: all are enforced
    most_tools: int | None = None  # these three count over one request
    most_optional: int | None = None
    most_unions: int | None = None


class Quirks(NamedTuple):
    name_pattern: str  # of a tool
    name_rule: str  # the same in words
    dotted_names: bool  # a name may hold dots and colons
    not_at_root: tuple[str, ...]  # keywords that are refused at the top level of a schema
    schemas: SchemaRules
    controls: frozenset[str]  # the fields of `Controls` that have a counterpart
    efforts: Mapping[str, str]  # the level that is sent for each reasoning effort that has a counterpart
    limit_keys: tuple[str, ...]  # the names of the output limit, the current one first
    needs_limit: bool = False  # a request without an output limit is refused
    nests_settings: bool = False  # most are in `generationConfig`, and each name has two spellings
    nests_effort: bool = False  # it is `reasoning.effort`, where the vendor's other format has `reasoning_effort`
    explicit_schemas: bool = False  # a tool's schema needs `properties`, and each array `items`
    loose_schemas: bool = False  # an answer's schema can be sent as a guide that is not enforced
    strict_unless_told: bool = False  # the vendor treats a tool with no `strict` field as strict
    has_store: bool = True  # the vendor may keep a conversation, unless it is sent `store: false`
    stores_by_default: bool = False  # so `store: false` also goes to the servers that copy the format
    passed_headers: tuple[str, ...] = ()  # an agent's headers that are passed on, as they change what fields mean
    names_events: bool = False  # each event of a stream has an `event:` line
