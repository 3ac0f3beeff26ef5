"""An agent that was made for another model or another host, run through the command."""

import json

import pytest

from support import chat_reply

LOOKUP = "user: Where is A1?, expect: {calls: read, answer_includes: shipped}"
COLD = "def answer(text): return loop([user(text)], temperature=0, max_tokens=64000)"
ADVICE = "o ship on this model, lower max_tokens to 8192; stop sending temperature"


@pytest.fixture
def fussy(model):
    scripted = model.server.policy

    def policy(body):
        if "temperature" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'temperature'"}}
        if body.get("max_tokens", 0) > 8192:
            return 400, {"error": {"message": "max_tokens must be at most 8192"}}
        return scripted(body)

    model.server.policy = policy
    return model.server


@pytest.mark.parametrize(("case", "exits"), [(LOOKUP, 0), ("user: Pay A1, expect: {calls: pay}", 1)])
def test_every_report_says_what_the_agent_must_change(desk, fussy, case, exits):
    desk.write(case, source=COLD)
    files = {"--markdown": "r.md", "--html": "r.html", "--junit": "r.xml"}
    desk.run(*(word for pair in files.items() for word in pair), "--json", "r.json", exits=exits, trials=3)
    assert ADVICE in desk.result.stdout
    for name in files.values():
        assert ADVICE in (desk.em.root / name).read_text(encoding="utf-8")
    summary = json.loads((desk.em.root / "r.json").read_text())
    assert summary["targets"]["local:m"]["request_changes"] == ["lower max_tokens to 8192", "stop sending temperature"]
    assert sum("temperature" in body for body in fussy.requests) == 1


def test_the_changes_outlast_a_rescore_and_a_replay(desk, fussy):
    desk.write(LOOKUP, source=COLD)
    desk.run(exits=0)
    assert ADVICE in desk.em("rescore", exits=0).stdout
    assert ADVICE in desk.em("run", "--replay", "latest", exits=0).stdout


def test_an_agent_whose_requests_are_taken_is_told_nothing(desk, fussy):
    desk.write(LOOKUP)
    desk.run(exits=0)
    assert "to ship" not in desk.result.stdout


def test_a_refused_param_is_an_error_that_names_its_line(desk, fussy):
    provider = desk.em.root / "providers/local.yaml"
    lines = [*provider.read_text().splitlines(), "params: {temperature: 1}"]
    provider.write_text("\n".join(lines))
    desk.write(LOOKUP, source=COLD)
    (trial,) = desk.run(exits=3)
    assert f"providers/local.yaml:{len(lines)}:" in str(trial["problems"])
    assert all(body["temperature"] == 1 for body in fussy.requests)


def test_an_agent_on_bedrock_is_stopped_at_the_gateway(desk, model):
    source = """
    def answer(text):
        address = os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"]
        body = json.dumps({"messages": [{"role": "user", "content": [{"text": text}]}]}).encode()
        urllib.request.urlopen(f"{address}/model/claude/converse", body)
        log("pay A1")
    """
    model.server.policy = lambda body: chat_reply("Hello.")
    desk.write(LOOKUP, source=source)
    (trial,) = desk.run(exits=3)
    assert "Anthropic or OpenAI client" in str(trial["problems"])
    assert (desk.ran(), model.server.requests) == ([], [])
