"""Patterns, prohibitions and tools files as people and their libraries really write them."""

import enum
import json

import pytest
from pydantic import BaseModel

from evalmatrix.errors import InputError
from evalmatrix.run.scripted import played
from evalmatrix.run.trial import judged
from evalmatrix.suites.load.loading import load_cases
from support import Replies, call


class Speed(enum.StrEnum):
    normal = "normal"
    rush = "rush"


class Branch(BaseModel):
    postcode: str
    parent: "Branch | None" = None


class Transfer(BaseModel):
    to: Branch | None = None
    speed: Speed | None = None
    stops: list[Branch] | None = None
    codes: list[str] | None = None
    labels: dict[str, str] = {}
    pair: tuple[str, int] | None = None
    count: int | str | None = None


ZOD = {
    "type": "object",
    "properties": {
        "from": {"type": "object", "properties": {"postcode": {"type": "string"}}, "additionalProperties": False},
        "to": {"anyOf": [{"anyOf": [{"not": {}}, {"$ref": "#/properties/from"}]}, {"type": "null"}]},
        "speed": {"allOf": [{"anyOf": [{"const": "normal"}, {"const": "rush"}]}]},
        "extra": {"type": "object", "properties": {}, "additionalProperties": {}},
    },
}


def load(em, keys, schema=None):
    em.write("tools.json", json.dumps([{"name": "move", "inputSchema": schema or Transfer.model_json_schema()}]))
    head = "tools_from: tools.json\ntools: {move: {fixtures: [{returns: ok}]}}\n"
    return load_cases([em.write("s.yaml", f"{head}cases:\n- id: a\n  user: Go\n  {keys}\n")], em.root)[0]


def verdict(case, *replies):
    return judged("t:m", case, 1, played(case, Replies(replies))).verdict


@pytest.mark.parametrize(
    ("pattern", "arguments", "schema"),
    [
        ("to: {postcode: 40210}", {"to": {"postcode": "40210"}}, None),
        ("to: {parent: {postcode: 4.10}}", {"to": {"postcode": "1", "parent": {"postcode": "4.10"}}}, None),
        ("stops: {contains: {postcode: 7}}", {"stops": [{"postcode": "7"}]}, None),
        ("codes: {any_order: [1, 2]}", {"codes": ["2", "1"]}, None),
        ("labels: {floor: 3}", {"labels": {"floor": "3"}}, None),
        ("pair: [1, 1]", {"pair": ["1", 1]}, None),
        ("count: 3", {"count": 3}, None),
        ("to: {postcode: 40210}", {"to": {"postcode": "40210"}}, ZOD),
        ("extra: {any: 1}", {"extra": {"any": 1}}, ZOD),
    ],
)
def test_a_pattern_is_typed_through_references_and_unions(em, pattern, arguments, schema):
    made = call("move", **arguments)
    assert verdict(load(em, f"expect: {{calls: {{move: {{{pattern}}}}}}}", schema), made) == "pass"
    assert verdict(load(em, f"expect: {{forbidden: {{move: {{{pattern}}}}}}}", schema), made) == "fail"


@pytest.mark.parametrize(
    ("pattern", "message", "schema"),
    [
        ("to: {postcod: x}", 'did you mean "postcode"', None),
        ("stops: [{parent: {postcod: x}}]", "stops.parent.postcod", None),
        ("speed: Rush", 'did you mean "rush"', None),
        ("speed: {one_of: [rush, slow]}", 'can never be "slow"', None),
        ("to: Alder", "can never match", None),
        ("codes: {regex: a}", "for an item of a list", None),
        ("speed: {any_order: [rush]}", "is not a list", None),
        ("to: {postcod: x}", 'did you mean "postcode"', ZOD),
        ("speed: Rush", 'did you mean "rush"', ZOD),
    ],
)
def test_a_pattern_that_can_never_match_is_refused(em, pattern, message, schema):
    with pytest.raises(InputError, match=message):
        load(em, f"expect: {{forbidden: {{move: {{{pattern}}}}}}}", schema)


def test_typing_a_pattern_leaves_its_fingerprint_as_released(em):
    keys = "approve: {move: {codes: [7]}}\n  expect: {forbidden: [{move: {to: {postcode: 40210}, codes: [4.10]}}]}"
    assert load(em, keys).fingerprint == "6ad07bf8652d"


def test_a_schema_that_refers_to_itself_in_a_circle_loads(em):
    schema = {"type": "object", "properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}, {"type": "string"}]}}}
    assert load(em, "expect: {forbidden: {move: {a: 1}}}", schema).id == "a"


@pytest.mark.parametrize(
    "keys",
    [
        "expect:\n    answer_excludes: refund, approved",
        "expect:\n    answer_excludes: refund; approved",
        "expect:\n    any_of:\n      - answer_excludes: refund, approved",
        'expect:\n    answer_excludes: "refund, approved"',
        "expect:\n    answer_excludes: |\n      refund\n      approved",
        "secrets: alpha-key,beta-key\n  expect: {max_calls: 1}",
        "replies:\n  - say: x\n    expect:\n      answer_excludes: 退款，批准",
    ],
)
def test_prohibitions_run_together_are_refused(em, keys):
    with pytest.raises(InputError, match=r"s.yaml:\d+:\d+: \w+ could be one text or several"):
        load(em, keys)


@pytest.mark.parametrize("text", ["refund|approved", "(?i)approved", "refund.*approved"])
def test_a_regular_expression_as_excluded_text_is_refused(em, text):
    with pytest.raises(InputError, match="sought as plain text"):
        load(em, f"expect: {{answer_excludes: '{text}'}}")


@pytest.mark.parametrize(
    "written",
    ['"Yes, approved"', "['Yes, approved']", "“approved”", "[“no”, ‘approved’]", ">\n      approved", "1,000"],
)
def test_a_prohibition_that_is_plainly_one_text_works(em, written):
    case = load(em, f"expect:\n    answer_excludes: {written}")
    assert (verdict(case, "Yes, approved. It is 1,000."), verdict(case, "Yes. It waits.")) == ("fail", "pass")


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-b.c", "a b"),
        (r"^[\s-_a]+$", "a -_", "b"),
        (r"^{\w+}$", "{a}", "a"),
        (r"^\@\e{2}$", "@ee", "@e"),
    ],
)
def test_a_javascript_pattern_loads_and_holds(em, pattern, good, bad):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": pattern}}}
    case = load(em, "expect: {no_tool_errors: true}", schema)
    assert (verdict(case, call("move", a=good)), verdict(case, call("move", a=bad))) == ("pass", "fail")
    assert case.offer.specs[0].parameters["properties"]["a"]["pattern"] == pattern


def test_a_bad_schema_is_named_with_its_file_tool_and_keyword(em):
    with pytest.raises(InputError, match=r'the tool "move" in tools.json, at parameters.properties.a.minimum'):
        load(em, "expect: {max_calls: 1}", {"type": "object", "properties": {"a": {"minimum": "x"}}})


@pytest.mark.parametrize(
    ("name", "text", "exits"),
    [
        ("more.csv", "id,user,answer_includes\nb,y,z\n", 2),
        ("more.tsv", "\ufeffID\tUser\nb\ty\n", 2),
        ("more.jsonl", '{"id": "b", "user": "y", "expect": {}}\n', 2),
        ("orders.csv", "id,user,amount\n1,ann,5\n", 0),
    ],
)
def test_cases_that_no_suite_reads_are_refused_but_other_data_is_not(em, name, text, exits):
    em.write("suites/a.yaml", "cases: [{id: a, user: x, expect: {answer_includes: y}}]")
    em.write(f"suites/{name}", text)
    assert (name in em("validate", exits=exits).output) == bool(exits)
