import pytest

from evalmatrix import checks
from evalmatrix.importing.promptfoo.assertions import _both_required
from evalmatrix.run.project import Project
from evalmatrix.run.scripted import played
from evalmatrix.transcript import Assistant, Call
from support import Replies, call


def imported(em, config):
    said = em("import", em.write("promptfooconfig.yaml", config), exits=0).stdout
    return Project(em.root).cases(), said


def passes(case, *replies):
    return not checks.problems(case, played(case, Replies(replies)))


READ = call("read", id="A1")


@pytest.mark.parametrize(
    ("assertion", "good", "bad"),
    [
        ("{type: icontains, value: 49.90}", ["It is 149.9."], ["It is 49,9."]),
        ("{type: contains, value: '**Due**'}", ["**Due**: May"], ["Due: May"]),
        ("{type: contains, value: late}", ["related"], ["Late"]),
        ('{type: not-contains, value: "it\'s"}', ["it’s"], ["it's"]),
        ("{type: not-icontains-all, value: [red, blue]}", ["red"], ["Blue and RED"]),
        ("{type: equals, value: late}", ["late"], ["**late**"]),
        ("{type: equals, value: {shelf: b}}", ['{"shelf": "b"}'], ['{"shelf": "b", "note": 1}']),
        ("{type: regex, value: '^\\d+$'}", ["14"], ["**14**"]),
        ("{type: regex, value: '^\\d+$'}", ["14"], ["14\n"]),
        ("{type: regex, value: '^[\\w-.]+$'}", ["a-b.c"], ["café"]),
        ("{type: regex, value: 'caf\\b'}", ["café"], ["cafe"]),
        (
            "{type: 'trajectory:tool-args-match', value: {name: read, args: {id: {regex: A}}}}",
            [call("read", id={"regex": "A"})],
            [READ],
        ),
        (
            "{type: 'trajectory:tool-used', value: {name: read, max: 1}}, "
            "{type: 'trajectory:tool-used', value: {name: read, max: 3}}",
            [READ],
            [READ, READ],
        ),
        ("{type: contains, value: '{{q}}'}", ["Hello to you"], ["Bye"]),
        ("{type: contains-all, value: [red, blue]}", ["red and blue"], ["red"]),
        ("{type: icontains-any, value: 'red, blue'}", ["blue"], ["green"]),
        ("{type: not-icontains, value: sorry}", ["Fine"], ["Sorry!"]),
        ("{type: not-contains, value: AI}", ["Say it again"], ["As an AI"]),
        ("{type: not-icontains, value: 'os.*path'}", ["os and path"], ["OS.*path"]),
        ("{type: 'trajectory:tool-used', value: {name: read, min: 0, max: 0}}", ["Fine"], [READ]),
        ("{type: latency, threshold: 0}, {type: contains, value: red}", ["red"], ["blue"]),
        ("{type: not-contains-any, value: [red, blue]}", ["green"], ["blue"]),
        ("{type: equals, value: 'Yes (1.5)'}", ["Yes (1.5)"], ["Yes (1.5), but"]),
        ("{type: not-equals, value: 'No'}", ["No problem"], ["No"]),
        ("{type: equals, value: {plan: pro}}", ['{"plan": "pro"}'], ['{"plan": "free"}']),
        ("{type: starts-with, value: Dear}", ["Dear Ann"], ["Oh Dear"]),
        ("{type: regex, value: '\\d{4}'}", ["In 2027"], ["Soon"]),
        ("{type: not-regex, value: '\\d{4}'}", ["Soon"], ["Well,\nin 2027"]),
        ("{type: assert-set, assert: [{type: contains, value: red}]}", ["red"], ["blue"]),
        ("{type: 'trajectory:tool-used', value: {name: read, max: 1}}", [READ], [READ, READ]),
        ("{type: 'not-trajectory:tool-used', value: read}", ["Fine"], [READ]),
        ("{type: 'trajectory:tool-sequence', value: [read, pay]}", [READ, call("pay")], [call("pay"), READ]),
        ("{type: regex, value: '^a.+$'}", ["a b"], ["a\rb"]),
        (
            "{type: 'trajectory:tool-used', value: read}, "
            "{type: 'trajectory:tool-args-match', value: {name: read, args: {id: A1}}}",
            [READ],
            [call("read", id="B2")],
        ),
    ],
)
def test_an_assertion_keeps_its_meaning(em, assertion, good, bad):
    [case], _ = imported(em, f"prompts: ['{{{{q}}}}']\ntests: [{{vars: {{q: Hello}}, assert: [{assertion}]}}]")
    assert passes(case, *good)
    assert not passes(case, *bad)


CHAT = '[{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Ask {{q}}"}]'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", "- role: system\n  content: Be kind.\n- role: user\n  content: Ask {{q}}"),
        ("p.yaml", "- role: system\n  content: {{tone}}\n- role: user\n  content: Ask {{q}}"),
        ("p.jsonl", f"{CHAT}\n{CHAT.replace('Ask', 'Tell')}"),
        ("p.json", CHAT.replace("}, {", '}, {% if more %}{"role": "user", "content": "x"},{% endif %} {')),
        ("p.csv", 'prompt,label\n"' + CHAT.replace('"', '""') + '",first'),
    ],
)
def test_a_prompt_file_of_any_kind_gives_its_messages(em, name, text):
    em.write(name, text)
    em.write("vars.yaml", "{q: 'for {{who}}', who: Ann, tone: Be kind.}")
    [case], _ = imported(
        em, f"prompts: file://{name}\ntests: [{{vars: vars.yaml, assert: [{{type: contains, value: x}}]}}]"
    )
    assert (case.settings.system, case.turns[0].user, case.history) == ("Be kind.", "Ask for Ann", ())


def test_a_sheets_assertion_is_never_taken_for_the_answer_and_what_changes_a_verdict_is_named(em):
    em.write("t.csv", "q,__prefix,__expected1,__expected2\nHi,Oh ,trajectory:tool-used:read,word-count:3\n")
    providers = (
        "[{id: 'openai:responses:gpt-4.1', config: {instructions: Be kind., response_format: {type: json_object}}}]"
    )
    [case], said = imported(
        em, f"prompts: '{{{{q}}}}'\nproviders: {providers}\ndefaultTest: {{threshold: 0.5}}\ntests: t.csv"
    )
    assert (case.settings.system, case.turns[0].user, case.expect.checks()) == ("Be kind.", "Oh Hi", ["required"])
    assert "word-count (1)" in said
    assert "a provider's response_format, a test's threshold" in said


def test_a_config_with_its_files(em):
    em.write("chat.json", '[{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Ask: {{q}}"}]')
    em.write(
        "tools.yaml", "- {type: function, function: {name: read, description: Reads., parameters: {type: object}}}"
    )
    em.write(
        "more/a.csv", 'q,__expected1,__expected2\n"Say ""hi""",tool-call-f1: read,latency(2000)\nOther,similar:x,\n'
    )
    cases, said = imported(
        em,
        """
        prompts: [file://chat.json, Another]
        providers: [{id: 'anthropic:messages:claude-haiku-4-5', config: {tools: file://tools.yaml}}]
        templates: {kind: {type: llm-rubric, value: Is kind.}}
        defaultTest: {assert: [{type: javascript, value: output.length < 9}]}
        tests:
          - {vars: {q: [One, Two]}, assert: [{$ref: '#/templates/kind'}, {type: cost, threshold: 0.01}]}
          - {vars: {q: Three}, assert: [{type: llm-rubric, value: x, transform: output.trim()}]}
          - file://more/*.csv
          - file://make.py:tests
        """,
    )
    assert [case.turns[0].user for case in cases] == ["Ask: One", "Ask: Two", 'Ask: Say "hi"']
    assert (cases[0].settings.system, cases[0].offer.specs[0].description) == ("Be kind.", "Reads.")
    assert (cases[0].settings.judge_target, cases[0].expect.max_cost) == ("anthropic:claude-haiku-4-5", 0.01)
    assert cases[2].expect.max_seconds == 2
    assert "no counterpart, which are left out: javascript (5), llm-rubric with transform (1), similar (1)" in said
    assert "Left out 2 tests: it has no assertion with a counterpart" in said
    assert "Left out 1 test: it comes from code" in said
    assert "only the first prompt that it allows, of 2" in said


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("prompts: 'langfuse://support:3'\ntests: [{}]", "which is not fetched"),
        ("prompts: 'exec:./make.sh'\ntests: [{}]", "its prompt is code"),
        ("prompts: Hi\ntests: file://tests.xlsx", "save the sheet as CSV"),
        ("prompts: '{{q}}'\ntests: [{vars: {q: file://a.pdf}}]", "a file that is not text"),
        ("a: 1", "not a promptfoo config"),
        ("prompts: file://p.py:make\ntests: [{}]", "its prompt is code"),
        ("prompts: '{{q}}'\ntests: file://gone.csv", "gone.csv: cannot be read"),
        ("prompts: '{{q}}'\ntests: [{assert: [{type: contains, value: x}]}]", "not set (q)"),
        ("prompts: '{{q | title}}'\ntests: [{vars: {q: a}}]", 'the filter "title"'),
        ("prompts: '{{q}}'\ntests: [{vars: {q: {a: 1}}}]", "prints a mapping"),
        ("prompts: '{% if q == 1 %}a{% endif %}'\ntests: [{vars: {q: '1'}}]", "only Nunjucks"),
        ("prompts: '{% for c in _conversation %}a{% endfor %}Hi'\ntests: [{}]", "uses _conversation"),
        ("prompts: Hi\ntests: [{options: {transformVars: x}}]", "transformVars"),
        ("prompts: Hi\ntests: [{prompts: [Other]}]", "no prompt was found"),
        ("""prompts: '[{"role": "user", "content": [{"type": "image_url"}]}]'\ntests: [{}]""", "such as an image"),
        ("prompts: Hi\ntests: [{assert: [{type: is-sql}]}]", "is-sql (1)"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(em, config, message):
    assert message in em("import", em.write("promptfooconfig.yaml", config), exits=2).stderr
    assert not list(em.root.glob("suites/*"))


KEPT = "{type: cost, threshold: 1}"


@pytest.mark.parametrize(
    ("top", "test", "assertion", "named"),
    [
        ("", "options: {postprocess: x},", "{type: contains, value: a}", "contains after a transform or postprocess"),
        ("providers: [{id: echo, transform: x}]", "", "{type: equals, value: a}", "equals after a transform"),
        (
            "providers: [{'openai:gpt-4.1': {config: {tools: [{name: card_close, parameters: {type: object}}]}}}]",
            "",
            "{type: not-contains, value: card_close}",
            "not-contains on an output that may be a tool call",
        ),
        ("", "", "{type: tool-call-f1, value: read}", "tool-call-f1 where the provider lists no tools"),
        (
            "providers: [{id: echo, config: {tools: [{name: pay, parameters: {type: object}}]}}]",
            "",
            "{type: 'not-trajectory:tool-used', value: Pay}",
            "on a tool that the provider does not list",
        ),
        ("", "", "{type: regex, value: '(?i)a'}", "read differently"),
        ("", "", "{type: regex, value: '\\p{L}'}", "read differently"),
        ("", "", "{type: contains, value: a, normalizeUnicode: true}", "contains with normalizeUnicode"),
        ("", "", "{type: contains, value: a, weight: 0}", "a weight of 0"),
        ("", "", "{type: contains, value: 'file://a.js'}", "from code"),
        ("", "", """{type: contains-any, value: '"a, b", c'}""", "quoted texts"),
        ("", "options: {rubricPrompt: x},", "{type: llm-rubric, value: a}", "llm-rubric with rubricPrompt"),
        ("", "", "{type: assert-set, threshold: 0.5, assert: [{type: contains, value: a}]}", "assert-set with"),
        ("", "", "{$ref: '#/gone'}", "#/gone (1)"),
        ("", "", "{type: 'trajectory:tool-args-match', value: {name: a, args: {b: 1}, ignore: b}}", "with ignore"),
        ("extensions: ['file://hooks.py:run']", "", KEPT, "may differ: extensions"),
        ("providers: [{id: echo, config: {tool_choice: required}}]", "", KEPT, "a provider's tool_choice"),
        ("providers: [{id: echo, config: {instructions: 'Be {{q}}'}}]", "", KEPT, "a provider's instructions"),
        ("providers: ['file://agent.py']", "", KEPT, "The provider file://agent.py is left out"),
        ("", "options: {temperature: 0}, providerOutput: a,", KEPT, "a test's providerOutput, a test's temperature"),
    ],
)
def test_what_does_not_carry_over_exactly_is_named(em, top, test, assertion, named):
    [case], said = imported(em, f"prompts: Hi\n{top}\ntests: [{{{test} assert: [{KEPT}, {assertion}]}}]")
    assert named in said
    assert case.expect.checks() == ["max_cost"]


@pytest.mark.parametrize(
    ("prompt", "test", "sent"),
    [
        ("{% for k, v in f %}{{k}}={{v}}{% if not loop.last %}, {% endif %}{% endfor %}", "", "a=1.5, items=x"),
        ("{{f.items}} {{l}} {{l.length}} {{f | dump}}", "", 'x 1,2 2 {"a":1.5,"items":"x"}'),
        ("{% if empty %}true there{% endif %}{# not sent #}", "", "true there"),
        ("{{numbered | dump}}", "", '{"2":0,"10":0,"a":0}'),
        ("{{table}} {{data}}", "", 'a,b {"k":[1]}'),
        ("Hi", "options: {prefix: '{{f.a}} '},", "1.5 Hi"),
        ("Hi", "prompts: [French],", "Salut"),
        ("Hi", "prompts: ['f*'],", "Salut"),
    ],
)
def test_a_test_sends_what_promptfoo_sends(em, prompt, test, sent):
    em.write("table.csv", "a,b\n")
    em.write("data.yaml", "k: [1]")
    em.write("vars/v.yaml", "{f: {a: 1.50, items: x}, l: [1, 2.0], empty: [], table: 'file://table.csv'}")
    em.write("tests/t.yaml", f"[{{{test} vars: ../vars/v.yaml, assert: [{KEPT}]}}]")
    prompts = f"['{prompt}', {{id: fr, label: French, raw: Salut}}]"
    default = "{vars: {data: 'file://data.yaml', numbered: {a: 0, 10: 0, 2: 0}}}"
    [case], _ = imported(em, f"prompts: {prompts}\ndefaultTest: {default}\ntests: [file://tests/t.yaml]")
    assert case.turns[0].user == sent


def test_a_call_of_a_providers_tool_ends_the_test(em):
    tools = "[{name: read, parameters: {type: object}}, {name: pay, parameters: {type: object}}]"
    provider = f"{{id: 'openai:gpt-4.1', config: {{tools: {tools}}}}}"
    [case], _ = imported(
        em, f"prompts: Hi\nproviders: [{provider}]\ntests: [{{assert: [{{type: tool-call-f1, value: 'read, pay'}}]}}]"
    )
    assert passes(case, Assistant(calls=(Call("read", {}), Call("pay", {}))))
    assert not passes(case, READ, call("pay"))


def test_a_looser_order_of_calls_is_named(em):
    _, said = imported(em, "prompts: Hi\ntests: [{assert: [{type: 'trajectory:tool-sequence', value: [read, pay]}]}]")
    assert "calls that were made in one reply in any order" in said
    assert "the letter case of a tool's name counts" in said


def test_a_later_assertion_does_not_lower_a_required_count():
    required = _both_required(_both_required(["s", "s"], [{"s": {"q": "x"}}]), ["o"])
    assert required == ["s", "o", {"s": {"q": "x"}}]
