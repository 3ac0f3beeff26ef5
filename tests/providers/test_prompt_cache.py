import json
import re

import pytest
from msgspec.structs import replace

from evalmatrix.providers import prompt_cache
from evalmatrix.providers.attempt import Attempt
from evalmatrix.providers.billing import Billing
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.limits.cost_cap import CostCap
from evalmatrix.run.judge import judge_request
from evalmatrix.transcript import Assistant, Usage
from providers.loopback import HELLO, TOOL, Server, ask, reply, target

MARK = {"type": "ephemeral"}
EXPLICIT = {"mode": "explicit"}
LONG = "Grade it. " * 500
JUDGES = judge_request(LONG, TOOL, {"said": "Hello"}, 60)


def sent(request=HELLO, protocol="anthropic", **fields):
    server = Server(reply(protocol))
    ask(server, protocol, request, **fields)
    return server.seen[0].body


def test_anthropic_caches_the_prompt_and_the_conversation():
    body = sent(official=True)
    assert body["system"] == [{"type": "text", "text": "Be brief.", "cache_control": MARK}]
    assert body["cache_control"] == MARK


def test_another_server_gets_marks_only_if_asked_and_only_on_blocks():
    assert "cache_control" not in json.dumps(sent())
    body = sent(replace(HELLO, system=""), prompt_cache=True)
    assert "cache_control" not in body and body["tools"][-1]["cache_control"] == MARK
    assert body["messages"] == [{"role": "user", "content": [{"type": "text", "text": "Hello", "cache_control": MARK}]}]


def test_anthropic_caches_a_judges_tool_and_prompt_but_not_its_question():
    body = sent(JUDGES, official=True)
    assert body["system"] == [{"type": "text", "text": LONG, "cache_control": MARK}]
    assert json.dumps(body).count("cache_control") == 1


@pytest.mark.parametrize(
    ("protocol", "history", "kind"), [("openai-responses", "input", "input_text"), ("openai-chat", "messages", "text")]
)
def test_openai_is_told_where_a_shared_prompt_ends(protocol, history, kind):
    prompt = {"role": "system", "content": [{"type": kind, "text": LONG, "prompt_cache_breakpoint": EXPLICIT}]}
    judges = sent(JUDGES, protocol, official=True)
    assert judges[history][0] == prompt and judges["prompt_cache_options"] == EXPLICIT
    cases = sent(replace(HELLO, system=LONG), protocol, official=True)
    assert cases[history][0] == prompt and "prompt_cache_options" not in cases


@pytest.mark.parametrize(
    ("request_", "fields"),
    [
        (HELLO, {"official": True}),
        (JUDGES, {}),
        (JUDGES, {"official": True, "params": {"prompt_cache_options": None}}),
    ],
)
def test_openai_gets_no_mark_on_a_short_prompt_at_another_server_or_against_params(request_, fields):
    assert "prompt_cache" not in json.dumps(sent(request_, "openai-responses", **fields))


def test_a_conversation_that_cannot_go_on_is_not_written():
    assert json.dumps(sent(replace(HELLO, tools=()), official=True)).count("cache_control") == 1


@pytest.mark.parametrize("fields", [{"prompt_cache": False}, {"params": {"cache_control": None}}])
def test_it_can_be_turned_off(fields):
    assert "cache_control" not in json.dumps(sent(official=True, **fields))


def test_marks_of_the_users_own_are_left_alone():
    hour = {**MARK, "ttl": "1h"}
    body = sent(official=True, params={"cache_control": hour})
    assert (body["cache_control"], body["system"]) == (hour, "Be brief.")
    own = {
        "system": "Hi",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "a", "cache_control": hour}]}],
    }
    assert prompt_cache.marked(own, HELLO, target("anthropic", "http://127.0.0.1")) is own


def test_a_models_setting_beats_its_providers(em):
    em.write("providers/anthropic.yaml", "prompt_cache: false\nmodels: {a: {prompt_cache: true}}")
    targets = resolve_targets(["anthropic:a", "anthropic:b", "openai:c", "google:d"], em.root)
    assert [prompt_cache.caches(each) for each in targets] == [True, False, True, False]


def test_a_judges_question_is_not_written():
    assert json.dumps(sent(replace(HELLO, one_off=True), official=True)).count("cache_control") == 1


def test_the_dry_run_counts_on_the_cache(em):
    em.write("providers/anthropic.yaml", "models: {plain: {id: claude-sonnet-5-6, prompt_cache: false}}")
    em.write(
        "suites/a.yaml", f"system: {'Be kind. ' * 3000}\ncases: [{{id: a, user: Hi, expect: {{answer_includes: Hi}}}}]"
    )
    table = em("run", "--dry-run", "-t", "anthropic:claude-sonnet-5-6", "-t", "anthropic:plain", exits=0).stdout
    cached, plain = re.findall(r"\$([\d.]+) to \$([\d.]+)", table)[:2]
    assert float(cached[0]) < float(plain[0]) / 5 and float(cached[1]) < float(plain[1])


def test_a_write_for_an_hour_is_priced_as_one():
    account = Billing(target("anthropic", "http://127.0.0.1", model="claude-sonnet-5-6"), CostCap(None, 0))
    attempt = Attempt(Assistant(), billed=True, usage=Usage(cache_write=10**5))
    bodies = [{"system": [{"cache_control": {**MARK, "ttl": ttl}}], "messages": []} for ttl in ("5m", "1h")]
    assert [account.cost(body, attempt) for body in bodies] == [0.25, 0.4]
