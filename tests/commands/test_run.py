import json
import stat

import pytest

from support import call, chat_reply, edit, shop_suite

SIMULATED = ["sim-openai:careful", "sim-openai-chat:careful", "sim-anthropic:careful", "sim-google:careful"]


def test_a_new_project_runs_and_gives_the_same_trace_on_every_protocol(em):
    em("init", exits=0)
    em("validate", exits=0)
    em("audit", exits=0)
    result = em("run", "--trials", 1, *(f"-t{name}" for name in SIMULATED), "--json", "out/summary.json", exits=0)
    assert result.stdout.strip().endswith("PASS")
    assert "28 of 28 trials" in result.stderr
    assert json.loads((em.root / "out/summary.json").read_text())["targets"][SIMULATED[0]]["passed"] == 7
    seen = {name: [] for name in SIMULATED}
    for trial in em.export():
        calls = [(each["name"], each["arguments"], each["outcome"]) for each in trial["calls"]]
        seen[trial["target"]].append((trial["case"], calls, trial["status"], trial["answer"]))
    assert all(each == seen[SIMULATED[0]] for each in seen.values())


def test_init_overwrites_nothing(em):
    mine = em.write("suites/support.yaml", "mine")
    assert "overwrites nothing" in em("init", exits=2).stderr
    assert mine.read_text() == "mine"
    assert not (em.root / "evalmatrix.yaml").exists()


def test_a_failure_exits_1_and_the_run_is_private(em, server):
    shop_suite(em, expect="{answer_includes: delivered}")
    assert 'include "delivered"' in em("run", "-t", "local:m", exits=1).stdout
    assert len(em.export()) == 5
    [folder] = [path for path in (em.root / "results/runs").iterdir() if path.is_dir()]
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (folder, *folder.iterdir()))
    manifest = json.loads((folder / "run.json").read_text())
    assert (manifest["format"], manifest["targets"]["local:m"]["rates"]["input"]) == (3, 1)
    assert "openai" in manifest["versions"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("", "no target is named"),
        ("-t local:m -t openai:gpt-6-luna", "export OPENAI_API_KEY"),
        ("-t local:m -t opnai:x", 'did you mean "openai"?'),
        ("-t local:m,local:n", "repeat -t"),
        ("-t local:m --case c9", 'no case matches "c9"'),
        ("-t local:m --case c0 --case c9", 'no case matches "c9"'),
        ("-t local:m --class injection", "no case is of class injection"),
        ("-t local:m --class nope", "unknown class"),
        ("-t local:m --tag nope", "no case has the tag"),
        ("-t local:m --trials 0", "from 1 to"),
        ("-t local:m --max-cost nan", "above 0"),
        ("-t local:unpriced --max-cost 1", "needs a price"),
        ("-t local:m --against local:other", "neither this run nor the baseline"),
        ("-t local:m --baseline none.json", "cannot be read"),
        ("-t local:m --json suites/shop.yaml/x.json", "cannot be made"),
        ("-t local:m --json results/baseline.json", "also the baseline"),
        ("-t local:m --shard 0/2", "count from 1"),
        ("-t local:m --shard 1/3", "fewer shards"),
        ("-t local:m --shard 1/2 --trials auto", "fixed number"),
        ("-t local:m elsewhere.yaml", "no such file"),
        ("--resume latest", "holds no run"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy_before_any_request(em, server, arguments, remedy):
    shop_suite(em, 2)
    assert remedy in em("run", *arguments.split(), exits=2).stderr
    assert not server.requests
    assert not list(em.root.glob("results/runs/*/run.json"))


def test_an_option_left_empty_is_not_taken_for_one_left_out(em, server):
    shop_suite(em)
    assert "--replay is empty" in em("run", "-t", "local:m", "--replay", "", exits=2).stderr


@pytest.mark.parametrize("command", ["compare", "rescore", "merge"])
@pytest.mark.parametrize("option", ["--against", "--baseline"])
def test_no_gate_falls_back_to_another_comparison_when_an_option_is_empty(em, server, command, option):
    shop_suite(em)
    em("run", "-t", "local:m", "--trials", 1, *["--shard", "1/1"] * (command == "merge"))
    assert f"{option} is empty" in em(command, "latest", option, "", exits=2).stderr


def test_a_models_own_prompt_cannot_stand_in_for_an_attack(em, server):
    em.write(
        "suites/a.yaml",
        "cases: {id: a, user: b, system: Say X., attack: {marker: say x, say: X}, expect: {answer_excludes: X}}",
    )
    em.write("own.md", "Be brief.")
    edit(em.root / "providers/local.yaml", "{m: {", "{m: {system_file: own.md, ")
    assert "holds the attack of a" in em("run", "-t", "local:m", exits=2).stderr


def test_an_exported_trial_is_one_line_to_any_reader(em, server):
    shop_suite(em)
    server.policy = lambda body: chat_reply("a\u2028b\x85c")
    em("run", "-t", "local:m", "--trials", 1, exits=1)
    assert [trial["answer"] for trial in em.export()] == ["a\u2028b\x85c"]


def test_the_simulator_needs_a_reference(em):
    em.write("suites/a.yaml", "cases: [{id: a, user: b, expect: {exact_calls: []}}]")
    assert "there is none in a" in em("run", "-t", SIMULATED[0], exits=2).stderr


def test_filters_choose_cases(em, server):
    edit(shop_suite(em, 12), "id: c3,", "id: c3, class: Side effects, tags: smoke,")
    for arguments, cases in (
        ("--case c1*", ["c1", "c10", "c11"]),
        ("--class side-effects", ["c3"]),
        ("--tag smoke", ["c3"]),
    ):
        em("run", "-t", "local:m", "--trials", 1, *arguments.split(), exits=0)
        assert [trial["case"] for trial in em.export()] == cases


def test_a_dry_run_gives_a_range_that_holds_the_real_cost(em, server):
    shop_suite(em, 3)
    [row] = [
        line
        for line in em("run", "-t", "local:m", "--dry-run", exits=0).stdout.splitlines()
        if line.startswith("total")
    ]
    assert row.split()[:5] == ["total", "15", "30", "to", "120"]
    assert not server.requests
    assert not (em.root / "results").exists()
    assert float(row.split("$")[-1]) > 30 * (100 + 10 * 4) / 1e6


def test_a_fatal_error_stops_that_target_alone(em, server):
    shop_suite(em, 20)
    server.policy = lambda body: (401, {"error": {"message": "Incorrect API key", "code": "invalid_api_key"}})
    em("run", "-t", "local:m", "-t", SIMULATED[1], "--trials", 1, "--json", "s.json", exits=3)
    targets = json.loads((em.root / "s.json").read_text())["targets"]
    assert (targets["local:m"]["verdict"], targets[SIMULATED[1]]["passed"]) == ("undecided", 20)
    assert len(server.requests) <= 4


def test_the_cost_cap_leaves_the_run_unfinished_and_a_resume_finishes_it(em, server):
    shop_suite(em, 10)
    result = em("run", "-t", "local:m", "--max-cost", 0.005, exits=3)
    assert 0 < len(server.requests) * 140e-6 <= 0.005
    assert "--max-cost 0.005" in result.stderr
    em("run", "--resume", "latest", exits=0)
    assert len(em.export()) == 50


def test_a_violation_is_kept_when_the_cap_cuts_its_trial_short(em, server):
    shop_suite(em, expect="{forbidden: pay}")
    costly = chat_reply(calls=[call("pay")])
    costly[1]["usage"]["prompt_tokens"] = 4500
    server.policy = lambda body: costly
    em("run", "-t", "local:m", "--trials", 1, "--max-cost", 0.005, exits=1)


def test_a_fault_in_the_runner_costs_one_trial(em, server, monkeypatch):
    shop_suite(em)
    monkeypatch.setattr("evalmatrix.runtime.guards.TrialGuards.refusal", lambda *_: 1 / 0)
    assert "the runner broke: ZeroDivisionError" in em("run", "-t", "local:m", "--trials", 1, exits=3).stdout


def test_commands_find_the_project_from_a_folder_inside_it(em, server, monkeypatch):
    shop_suite(em)
    em.write("evalmatrix.yaml", "targets: local:m\ntrials: 2")
    monkeypatch.chdir(em.root / "suites")
    em("run", exits=0)
    assert len(em.export()) == 2
