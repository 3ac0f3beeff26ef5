"""A report, `history` and `baseline save` name the same differences between two runs."""

import json

import pytest

import builders
from builders import TARGET, stored_run

BEFORE = {"cases": {"a": {"user_target": "local:mia"}}, "each": {"seen_prompt": "p1", "seen_tools": "t1"}}


@pytest.mark.parametrize(
    ("edit", "subject", "words"),
    [
        (
            {"cases": {"a": {"user_target": "local:max"}}},
            "user",
            "the model that plays the user: local:mia to local:max",
        ),
        ({"each": {"seen_prompt": "p2", "seen_tools": "t1"}}, "prompt", "the prompt that the agent sent, in 1 case"),
        ({"each": {"seen_prompt": "p1", "seen_tools": "t2"}}, "tools", "the tools that the agent offered, in 1 case"),
        ({"targets": {TARGET: {"params": {"top_p": 0.5}}}}, "parameters", "parameter top_p: not set to 0.5"),
        ({"targets": {TARGET: {"protocol": "gemini"}}}, "model", "protocol: openai-chat to gemini"),
        (
            {"targets": {TARGET: {"variant": "terse"}}, "cases": {"a": {"prompts": {"terse": "other"}}}},
            "prompt",
            "the system prompt, in 1 case",
        ),
    ],
)
def test_a_difference_is_named_everywhere(em, edit, subject, words):
    builders.save(stored_run(em.root, {"a": "p" * 10}, **BEFORE), em.root)
    run = stored_run(em.root, {"a": "p" * 10}, **BEFORE | edit)
    assert f"what else changed: {words}" in em("compare", exits=0).stdout
    assert json.loads(em("history", "--json").stdout)[-1]["changed"] == [subject]
    assert any(words in line for line in builders.save(run, em.root))


def test_an_agent_that_did_not_hand_off_has_not_changed(em):
    builders.save(stored_run(em.root, {"a": "p" * 10}, each={"seen_prompt": "triage billing"}), em.root)
    trials = [builders.row("a", number, seen_prompt=seen) for number, seen in enumerate(["triage", "triage"], 1)]
    run = builders.store(em.root, builders.manifest(["a"], trials=2), trials)
    assert builders.summarize(run, em.root).targets[TARGET].differences == ()
