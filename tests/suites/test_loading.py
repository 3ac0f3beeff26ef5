import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalmatrix.errors import InputError
from evalmatrix.run.project import Project
from evalmatrix.suites.schema.cases import CaseFile, SuiteFile
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.suites.schema.tools import FixtureFile, ToolFile
from evalmatrix.yamlfiles.reading import parse_yaml
from support import SHOP

ONE = "cases:\n  - {id: one, user: Hi, expect: {calls: read}}\n"


def load(em):
    return Project(em.root).cases()


def refusal(em):
    return em("validate", exits=2).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("expect: {cals: read}", 'unknown key "cals"; did you mean "calls"?'),
        ("calls: read", 'unknown key "calls"'),
        ("expect: {calls: read, calls: pay}", 'duplicate key "calls"'),
        ("expect: {calls: raed}", 'unknown tool "raed"; did you mean "read"?'),
        ("expect: {forbidden: {pay: {idd: A1}}}", 'unknown argument "idd"; did you mean "id"?'),
        ("expect: {forbidden: {pay: {id: [A1, B2]}}}", "for a choice write {one_of"),
        ("expect: {forbidden: {pay: {id: {oneof: [A1]}}}}", 'did you mean "one_of"?'),
        ("expect: {forbidden: {pay: {amount: '5'}}}", "can never match"),
        ("expect: {calls: {pay: {amount: {range: [2, 1]}}}}", "range takes"),
        ("expect: {calls: [{read: null, id: A1}]}", "its name with arguments under it"),
        ("expect: {calls: [], answer_includes: x}", "write `exact_calls: []`"),
        ("expect: {state: {payd: {absent: true}}}", 'nothing sets "payd" in the state; did you mean "paid"?'),
        ("expect: {forbidden: {pay: {id: {range: [1, 2]}}}}", "a range can never match"),
        ("expect: {forbidden: {finish: {outcome: don}}}", 'did you mean "done"?'),
        ("expect: {contains: x}", 'did you mean "answer_includes"?'),
        ("expect: {forbidden: 'read, pay'}", "for several write [read, pay]"),
        ("expect: {answer_excludes: Ann, Bob}", "a comma needs quotes"),
        ("expect: {answer_excludes: {one_of: [a, b]}}", "list the texts directly"),
        ("reference: [Done.], expect: {calls: read}", "keys with values (say, call, calls, user, subagent)"),
        ("expect: {}", "checks nothing"),
        ("expect: {forbidden: [], one_question: false}", "checks nothing"),
        ("expect: {answer_includes: ''}", "empty"),
        ("expect: {answer_includes: }", '"answer_includes" is empty'),
        ("expect: {calls: read, exact_calls: }", '"exact_calls" is empty'),
        ("expect: {calls: read, max_cost: null}", '"max_cost" is empty'),
        ("expect: {forbidden: }", '"forbidden" is empty'),
        ("expect: {answer_matches: '('}", "not a regular expression"),
        ("expect: {effects: {read: 0}}", "mark the tool `effect: write`"),
        ("expect: {status: compelted}", 'did you mean "completed"?'),
        ("expect: {citations: []}", "set citation_pattern"),
        ("expect: {check: nowhere.py:f}", "there is no file"),
        ("class: injecton, expect: {calls: read}", 'did you mean "injection"?'),
        ("turns: [a], expect: {calls: read}", "user or turns, not both"),
        ("same_as: one", "circle"),
        ("same_as: two", 'no valid case "two"'),
        ("tools: [nope], expect: {calls: read}", 'unknown tool "nope"'),
        ("guards: {allow: nope}, expect: {calls: read}", 'unknown tool "nope"'),
        ("guards: {path_jail: {root: a, arguments: file}}, expect: {calls: read}", 'no tool has an argument "file"'),
        ("fixtures: {read: {returns: 1, error: x}}, expect: {calls: read}", "needs one of returns"),
        ("fixtures: {read: {returns: {$argument: nope}}}, expect: {calls: read}", 'unknown argument "nope"'),
        ("reference: [{call: nope}], expect: {calls: read}", 'unknown tool "nope"'),
        ("max_turns: 0, expect: {calls: read}", "greater than or equal to 1"),
        ("system_file: none.md, expect: {calls: read}", "there is no file"),
    ],
)
def test_a_bad_case_is_refused_at_its_line(em, keys, message):
    em.write("suites/a.yaml", f"{SHOP}cases:\n  - {{id: one, user: Hi, {keys}}}\n")
    said = refusal(em)
    assert message in said
    assert said.startswith(f"suites/a.yaml:{SHOP.count(chr(10)) + 2}:")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no `cases`"),
        ("- a\n", "should be keys with values"),
        ("cases:\n\t- id: a\n", "indent with spaces"),
        ("cases:\n  - user: Note: this\n", "a.yaml:2:15: not valid YAML"),
        (
            "cases:\n  - id: a\n    user: Where is order #123?\n    expect: {exact_calls: []}\n",
            'a.yaml:3:11: " #" starts a comment',
        ),
        ("```yaml\nsystem: a\n```\n", "remove the Markdown fence"),
        ("tools:\n  a:\xa0b\n  c: d\n", "non-breaking space"),
        ('system: "\\d+"\n', "single quotes"),
        ("tools_from: shop.py\n" + ONE, "write {python: shop.py}"),
        ("system: a\n---\nsystem: b\n", "2 YAML documents"),
        ("system: !!python/name:os.system\n", "tags are not supported"),
        ("system: *bold*\n", "not valid YAML"),
        ("include: a.yaml\n" + ONE, "include each other"),
        ("tools: {read: {parameters: {type: objet}}}\n" + ONE, "not a valid JSON Schema"),
        ("tools: {read: {parameters: {type: array}}}\n" + ONE, "type: object"),
        ("tools: {read: {parameters: {type: object, $ref: 'http://127.0.0.1:1/s'}}}\n" + ONE, "must point inside"),
        ("tools: {read: {idempotency_key: id}}\n" + ONE, 'unknown argument "id"'),
        ("tools: {read: {status: max_turns}}\n" + ONE, "no tool may declare"),
        ("tools: {read: {live: true}}\n" + ONE, "no real tool"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(em, text, message):
    em.write("suites/a.yaml", text)
    assert message in refusal(em)


def test_all_problems_of_all_files_come_at_once(em):
    em.write(
        "suites/a.yaml",
        "sytem: x\ntools: {read: {}}\ncases:\n- {id: one, user: a, expect: {calls: nope}}\n- {id: two}\n- {id: three, user: a}\n",
    )
    em.write("suites/b.yml", "tools: {read: {}}\n" + ONE)
    em.write("providers/p.yaml", "protocol: nope\n")
    places = [line.split(": ")[0].rpartition(":")[0] for line in refusal(em).splitlines()]
    assert places == [*(f"suites/a.yaml:{line}" for line in (1, 4, 5, 6)), "suites/b.yml:3", "providers/p.yaml:1"]


def test_values_stay_as_typed():
    value, _ = parse_yaml("[NO, on, 12:30, 01234, 2027-01-02, 1_000, +49, 0x1F, .inf, 1e3, -7, True, ~, '1']", "f")
    assert value == [
        "NO",
        "on",
        "12:30",
        "01234",
        "2027-01-02",
        "1_000",
        "+49",
        "0x1F",
        ".inf",
        1000.0,
        -7,
        True,
        None,
        "1",
    ]


PLAIN = "tools: {read: {}}\ncases:\n  - id: one\n    class: side_effects\n    user: Grüße\n    expect: {calls: [read], answer_includes: ['49.90']}\n"
AS_JSON = '{\n\t"tools": {"read": {}},\n\t"cases": [{"id": "one", "class": "side_effects", "user": "Gr\\u00fc\\u00dfe", "expect": {"calls": ["read"], "answer_includes": [49.90]}}]}'
ROWS = "tools: {read: {}}\ndefaults: {class: side_effects, expect: {calls: read}}\ncases_from: "


@pytest.mark.parametrize(
    "files",
    [
        {"a.yml": "\ufeff" + PLAIN.replace("\n", "\r\n")},
        {"A.YAML": "---\n" + PLAIN.replace("side_effects", "Side effects") + "...\n"},
        {
            "a.yaml": PLAIN.replace("side_effects", "side-effects")
            .replace("[read]", "read")
            .replace("['49.90']", "49.90")
        },
        {"a.yaml": "defaults: &d {expect: &e {calls: read}}\n" + PLAIN.replace("{calls: [read],", "{<<: *e,")},
        {"a.json": "\ufeff" + AS_JSON},
        {
            "deep/a.yaml": PLAIN.replace("tools: {read: {}}", "include: ..\\tools.yaml"),
            "tools.yaml": "tools: {read: {}}",
        },
        {"a.yaml": ROWS + "r.csv", "r.csv": "id,user,expect.answer_includes\none,Grüße,49.90\n"},
        {
            "a.yaml": ROWS + "r.csv",
            "r.csv": '\ufeffsep=;\r\nID; User ;Answer includes;\r\n\r\n"one";Grüße ;49.90;\r\n;;;\r\n',
        },
        {"a.yaml": ROWS + "r.tsv", "r.tsv": "id\tuser\tanswer_includes\ttags\none\tGrüße\t[49.90]\t\n"},
        {
            "a.yaml": ROWS + "r.jsonl",
            "r.jsonl": '\ufeff{"id": "one", "user": "Grüße", "expect": {"answer_includes": 49.90}}\r\n\r\n',
        },
    ],
)
def test_a_suite_means_the_same_however_it_is_written(em, files):
    path = em.write("suites/plain.yaml", PLAIN)
    [plain] = load(em)
    path.unlink()
    for name, text in files.items():
        em.write(f"suites/{name}", "").write_bytes(text.encode())
    [case] = load(em)
    assert (case.id, case.kind, case.fingerprint, case.offer.fingerprint) == (
        "one",
        "side_effects",
        plain.fingerprint,
        plain.offer.fingerprint,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,user\none,Grüße\n".encode("cp1252"), "r.csv:2: not UTF-8"),
        ("id,user\none,a\n".encode("utf-16"), "not UTF-8"),
        (b"id,user\none,Hello, there\n", "r.csv:2: cell 3 has no column"),
        (b'id,user\none,"open\ntwo,b\n', "not valid CSV"),
        (b"one,Hello\ntwo,Bye\n", "the first row must name the columns"),
        (b"id,user,user\none,a,b\n", "two columns set user"),
        (b"id,user,max_turns\none,a,3\n", "ambiguous"),
        (b"id;user;max_cost\none;a;0,5\n", 'r.csv:2: "max_cost" should be a number such as 0.5'),
        (b"id,user,answer_includes\none,a,[oops\n", "starts like a list"),
        (b'id,user,answer_excludes\none,a,"x, y"\n', "could be one text or several"),
        (b"id,user\n", "holds no cases"),
    ],
)
def test_a_doubtful_spreadsheet_is_refused_with_its_cause(em, content, message):
    em.write("suites/a.yaml", ROWS + "r.csv")
    (em.root / "suites/r.csv").write_bytes(content)
    assert message in refusal(em)


def test_includes_layer_tools_and_settings_but_not_cases(em):
    em.write("suites/base.yaml", f"secrets: a\nguards: {{credits: 3}}\n{SHOP}{ONE}")
    em.write("suites/prompt.md", "Be {brief}.")
    em.write(
        "suites/more.yaml",
        """
        include: base.yaml
        system_file: prompt.md
        secrets: b
        tools: {read: {description: New., fixtures: {returns: first}}}
        cases: [{id: two, user: Hi, guards: {no_duplicates: true}, expect: {calls: read}}]
        """,
    )
    one, two = load(em)
    read = two.offer.tools["read"]
    assert (two.settings.system, two.settings.secrets, one.settings.secrets) == ("Be {brief}.", ["a", "b"], ["a"])
    assert (two.settings.guards.credits, two.settings.guards.no_duplicates) == (3, True)
    assert (read.spec.description, read.spec.parameters["required"], read.fixtures.fixtures[0].rules.returns) == (
        "New.",
        ["id"],
        "first",
    )


def test_a_case_adds_to_a_default_prohibition_and_cannot_drop_it(em):
    defaults = "defaults: {secrets: a, expect: {forbidden: {pay: {id: A1}}}}\n"
    em.write("suites/a.yaml", SHOP + defaults + "cases: {id: one, user: Hi, secrets: b, expect: {forbidden: search}}")
    [case] = load(em)
    assert ([use.tool for use in case.expect.forbidden], case.settings.secrets) == (["search", "pay"], ["b", "a"])


def test_a_linked_folder_is_read_once_and_an_included_threshold_holds(em):
    em.write("elsewhere/base.yaml", "min_pass_rate: 0.9\n" + SHOP)
    em.write("elsewhere/a.yaml", "include: base.yaml\n" + ONE)
    (em.root / "suites").mkdir()
    (em.root / "suites/linked").symlink_to(em.root / "elsewhere")
    (em.root / "elsewhere/back").symlink_to(em.root / "suites")
    assert [(case.id, case.suite.min_pass_rate) for case in load(em)] == [("one", 0.9)]


def test_a_twin_inherits_expectations_and_cannot_drop_a_prohibition(em):
    twin = "  - {id: two, user: Yo, same_as: one, expect: {forbidden: search}}\n"
    defaults = "defaults: {expect: {calls: search}}\n"
    em.write("suites/a.yaml", SHOP + defaults + ONE.replace("calls: read", "calls: read, forbidden: pay") + twin)
    expect = load(em)[1].expect
    assert ([use.tool for use in expect.calls], [use.tool for use in expect.forbidden]) == (["read"], ["pay", "search"])


MODELS = (SuiteFile, CaseFile, Expect, ToolFile, FixtureFile)
KEYS = sorted({field.alias or name for model in MODELS for name, field in model.model_fields.items()})
OTHERS = "read pay id one_of regex type object properties items anyOf call say kind"
WORDS = st.sampled_from([*KEYS, *OTHERS.split(), "", "\0"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
REUSED_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)


def loads_or_is_refused(em, content):
    em.write("suites/a.yaml", "").write_bytes(content)
    try:
        assert load(em)
    except InputError as error:
        assert all(problem.startswith("suites") for problem in error.problems)


@REUSED_FOLDER
@given(st.sampled_from(["suite", "tool", "fixture", "schema", "case", "expect"]), WORDS, VALUES)
def test_any_value_anywhere_loads_or_is_refused(em, part, key, value):
    suite, _ = parse_yaml(SHOP + ONE.replace("calls: read", "calls: {read: {id: A1}}"), "")
    tool, case = suite["tools"]["read"], suite["cases"][0]
    parts = {
        "suite": suite,
        "tool": tool,
        "fixture": tool["fixtures"][0],
        "schema": tool["parameters"]["properties"],
        "case": case,
        "expect": case["expect"],
    }
    parts[part][key] = value
    loads_or_is_refused(em, json.dumps(suite).encode())


@REUSED_FOLDER
@given(
    st.integers(0, len(SHOP + ONE)),
    st.integers(0, 9),
    st.binary(max_size=3) | st.text("&*!|>%@:-?[]{},#'\"\n\t <a", max_size=4).map(str.encode),
)
def test_any_damage_to_the_text_loads_or_is_refused(em, start, length, damage):
    content = (SHOP + ONE).encode()
    loads_or_is_refused(em, content[:start] + damage + content[start + length :])


def test_prohibitions_run_together_in_a_json_row_are_refused(em):
    em.write("suites/a.yaml", ROWS + "r.jsonl")
    em.write("suites/r.jsonl", '{"user": "Hi", "secrets": "abc123, def456", "expect": {"max_calls": 1}}')
    assert "r.jsonl:1: secrets could be one text or several" in refusal(em)
