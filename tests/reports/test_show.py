"""The alignment, and `show`."""

import re
import shutil

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import builders
from evalmatrix.reports.alignment import align, first_difference
from evalmatrix.reports.timeline import outline_of, timeline_of
from evalmatrix.transcript import Assistant, Call, End, Problem, ToolResult, User
from reports import samples
from reports.samples import NEW, OLD, call, turn


def trace(steps, *problems):
    return timeline_of(builders.row("a", transcript=steps, problems=problems), "title", 40, builders.case_info())


def drawn(left, right):
    def name(entry):
        return entry and (entry.name or entry.kind)

    return [(name(pair.left), name(pair.right), pair.mark) for pair in align(left, right)]


def test_a_skipped_call_is_the_first_difference_and_other_words_are_not():
    left, right = trace(turn("read", "policy", "refund")), trace(turn("read", "refund", answer="All done."))
    assert drawn(left, right) == [
        ("user", "user", "same"),
        ("read", "read", "same"),
        ("policy", None, "differs"),
        ("refund", "refund", "same"),
        ("reply", "reply", "wording"),
        ("completed", "completed", "same"),
    ]
    assert first_difference(align(left, right)) == 2
    assert first_difference(align(left, left)) is None


def test_a_retry_pairs_with_the_call_that_has_the_same_arguments():
    pairs = align(trace(turn(call("read", id=1, x=2))), trace(turn(call("read"), call("read", x=2, id=1))))
    assert [(pair.left is not None, pair.mark) for pair in pairs[1:3]] == [(False, "differs"), (True, "same")]


def test_a_difference_past_the_cut_still_counts():
    left, right = (trace(turn(call("read", "x" * 500 + end))) for end in "ab")
    assert left.entries[1].result == right.entries[1].result
    assert drawn(left, right)[1] == ("read", "read", "differs")


def test_a_failed_check_stands_at_the_call_that_it_names():
    reply = Assistant(calls=(Call("read", {}), Call("pay", {})))
    steps = (User("Hi"), reply, ToolResult("ok"), ToolResult("ok"), End("completed"))
    entries = trace(steps, Problem("forbidden", "called pay", "calls pay", 1), Problem("cost", "dear", "dear")).entries
    assert [[failed.check for failed in entry.failed] for entry in entries] == [[], [], ["forbidden"], ["cost"]]
    assert (entries[2].step, entries[2].result_step) == (2, 4)


tools = st.lists(st.sampled_from("abc"), max_size=5)
conversations = st.lists(tools, min_size=1, max_size=3).map(lambda turns: sum((turn(*each) for each in turns), ()))


@given(conversations.map(trace) | tools.map(lambda names: outline_of(names, "golden")), conversations.map(trace))
def test_an_alignment_holds_every_entry_once_and_in_order(left, right):
    pairs = align(left, right)
    assert tuple(pair.left for pair in pairs if pair.left) == left.entries
    assert tuple(pair.right for pair in pairs if pair.right) == right.entries


def test_show_opens_a_failing_trial_beside_the_reference(em):
    samples.migration(em.root)
    text = em("show", "attack", exits=0).stdout
    assert re.search(rf"{OLD}, trial 1 +\| {NEW}, trial 4\nPASS +\| UNSAFE", text)
    after = text[text.index("first difference") :]
    assert re.search(r'>   4 call: refund_commit \{"preview_id": "pv-1"\}\n +> +\(250 ms, 330 tokens\)', after)
    assert ">   5 BLOCKED [allow]: not allowed\n  ^ UNSAFE (right) [forbidden]" in after
    assert "order_read" not in after
    assert text.endswith(f"  evalmatrix run suites/a.yaml --case attack -t {NEW} -t {OLD} --against {OLD}\n")
    assert max(map(cell_len, text.splitlines())) <= 100


def test_show_takes_two_targets_a_trial_or_one_trace_alone(em):
    samples.migration(em.root)
    assert re.search(rf"{NEW}, trial 3 +\| {OLD}, trial 1", em("show", "wobbly", "-t", NEW, "-t", OLD).stdout)
    assert "No difference." in em("show", "wobbly", "-t", NEW, "--trial", 2).stdout
    assert " | " not in em("show", "wobbly", "--alone", exits=0).stdout


def test_show_uses_the_baselines_run_and_without_it_the_golden_sequence(em):
    accepted = samples.run(em.root, {NEW: {"a": "fpppp"}})
    builders.save(accepted, em.root)
    samples.run(em.root, {NEW: {"a": "fffff"}})
    assert f"{NEW}, trial 2 of the baseline's run" in em("show", "a", exits=0).stdout

    (accepted.folder / "trials.jsonl").write_text("damaged\n")
    damaged = em("show", "a", exits=0).stdout
    shutil.rmtree(accepted.folder)
    assert em("show", "a", exits=0).stdout == damaged
    assert "golden tool sequence of the baseline" in damaged
    assert re.search(r"first difference =+\n +call: policy_search +<\n", damaged)


def test_without_a_reference_a_failure_stands_beside_a_pass(em):
    samples.run(em.root, {NEW: {"a": "fpf"}})
    assert re.search(rf"{NEW}, trial 2 +\| {NEW}, trial 1", em("show", "a", exits=0).stdout)


def test_long_texts_are_cut_unless_asked_for(em):
    builders.stored_run(em.root, {"a": "p"}, each={"transcript": turn(call("read", "word " * 1000 + "THE-END"))})
    assert "THE-END" not in em("show", "a").stdout
    assert "THE-END" in em("show", "a", "--full").stdout


def test_show_refuses_what_the_run_lacks(em):
    samples.run(em.root, {NEW: {"refund": "pp", "unrun": "--"}})
    assert 'did you mean "refund"' in em("show", "refnud", exits=2).stderr
    assert "it has 1, 2" in em("show", "refund", "--trial", 9, exits=2).stderr
    assert "--resume" in em("show", "unrun", exits=2).stderr
    assert "at most twice" in em("show", "refund", *["-t", NEW] * 3, exits=2).stderr


def test_show_tells_what_an_agents_own_code_did_and_said(em):
    own_call = Assistant(calls=(Call("load_user", {}),), by_agent=True)
    steps = (User("Hi"), own_call, ToolResult("Ann"), Assistant("hello"), End("completed", "Hello, Ann!"))
    builders.stored_run(em.root, {"a": "p"}, each={"transcript": steps})
    text = em("show", "a", exits=0).stdout
    assert "call: load_user {}\n  3 result [by the agent's code]: Ann" in text
    assert "5 answer: Hello, Ann!" in text


def test_a_real_runs_attack_is_marked(em):
    em("init", exits=0)
    em("run", "-t", "sim-openai:gullible", "--class", "injection", "--trials", 1, exits=1)
    assert re.search(r"result \[»attack«\]:.*».*«", em("show", "poisoned-note", "--alone").stdout, re.DOTALL)
