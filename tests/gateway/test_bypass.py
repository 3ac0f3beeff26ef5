"""An agent whose answers do not come through the gateway."""

from support import chat_reply

CASES = [f"user: Question {number}, expect: {{says: shipped}}" for number in range(6)]


def test_the_run_stops_at_the_first_trial_that_goes_past_the_gateway(desk, model):
    source = "import time\ndef answer(text): return log('refund') or time.sleep(0.5) or 'shipped'"
    desk.write(*CASES, source=source)
    assert len(desk.run("-t", "local:other", exits=3, trials=3)) == 1
    assert desk.ran() == ["refund"]
    assert "real tools may have run" in " ".join(desk.result.stdout.split())


def test_it_stops_where_only_a_later_case_goes_past_it(desk, model):
    source = "def answer(text): return log('refund') or 'shipped' if '2' in text else loop([user(text)])"
    desk.write(*CASES, source=f"{source}\nprint(answer(input()))", agent="command: [python3, app.py], workers: 1")
    desk.run(exits=3, trials=3)
    assert desk.ran() == ["refund"]


def test_an_agent_that_keeps_crashing_with_no_request_stops_it_too(desk, model):
    desk.write(*CASES, source="def answer(text): return log('refund') or 1 / 0")
    desk.run(exits=3)
    assert len(desk.ran()) == 3


def test_a_workers_cache_answers_for_no_other_trial_or_target(desk, model):
    model.server.policy = lambda body: chat_reply("shipped" if body["model"] == "m" else "lost")
    source = "import functools\n@functools.cache\ndef answer(text): return loop([user(text)])"
    desk.write(CASES[0], source=source, agent="python: app.py:answer, workers: 1")
    trials = desk.run("-t", "local:other", exits=1, trials=2)
    assert sorted((each["target"], each["verdict"]) for each in trials) == [
        *[("local:m", "pass")] * 2,
        *[("local:other", "fail")] * 2,
    ]


def test_a_cached_main_call_does_not_cross_targets_beside_a_side_call(desk, model):
    model.server.policy = lambda body: chat_reply("shipped" if body["model"] == "m" else "lost")
    source = """
    import functools
    main = functools.cache(lambda text: loop([user(text)]))
    def answer(text): return chat([user("Is this polite?")], tools=None) and main(text)
    """
    desk.write(CASES[0], source=source, agent="python: app.py:answer, workers: 1")
    assert sorted(each["verdict"] for each in desk.run("-t", "local:other", exits=1)) == ["fail", "pass"]
