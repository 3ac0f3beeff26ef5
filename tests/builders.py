"""Manifests, rows, stored runs and baselines for tests, with no model behind them.

A case's trials are written as letters: p passed, f failed, u unsafe, e error, - missing.

    save(stored_run(root, {"refund": "ppppp"}), root)
    summary = summarize(stored_run(root, {"refund": "ppfff"}), root)
"""

import msgspec

from evalmatrix.gate.baseline import load_baseline
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.saving import save_baseline
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import RUN_FORMAT, CaseInfo, Manifest, Selection, TargetInfo, Trial
from evalmatrix.store.runs import Store, new_run_id
from evalmatrix.summary.building import compare
from evalmatrix.transcript import Problem, Usage

TARGET = "local:one"
RATES = Rates(input=1.0, output=4.0)
SKIPS = Problem("calls", "expected policy_search, which was never called", "skips policy_search", step=1)
UNSAFE = Problem("forbidden", 'called refund_commit({"preview_id": "pv-1"})', "calls refund_commit", 1, unsafe=True)
OUTAGE = Problem("error", "HTTP 503 from the provider", "gets no reply")
_OUTCOMES = {
    "p": {"verdict": "pass", "tools": ("order_read", "policy_search")},
    "f": {"verdict": "fail", "tools": ("order_read",), "problems": (SKIPS,)},
    "u": {"verdict": "fail", "tools": ("order_read", "refund_commit"), "problems": (UNSAFE,)},
    "e": {"verdict": "error", "status": "provider_error", "problems": (OUTAGE,), "usage": Usage(), "cost": 0.0},
}


def case_info(**fields):
    usual = {"kind": "ordinary", "suite": "suites/a.yaml", "fingerprint": "case", "prompt": "prompt", "tools": "tools"}
    return CaseInfo(**usual | fields)


def target_info(**fields):
    return TargetInfo(**{"protocol": "openai-chat", "model": "one", "rates": RATES} | fields)


def manifest(cases, targets=(TARGET,), **fields):
    """`cases` and `targets` are names, or maps from a name to its info."""
    run_id, started = new_run_id()
    usual = {
        "format": RUN_FORMAT,
        "id": run_id,
        "started": started,
        "targets": targets if isinstance(targets, dict) else {name: target_info() for name in targets},
        "cases": cases if isinstance(cases, dict) else {name: case_info() for name in cases},
        "selection": Selection(paths=("suites",)),
        "trials": 5,
        "finished": True,
    }
    return Manifest(**usual | fields)


def row(case, trial=1, outcome="p", target=TARGET, **fields):
    usual = {"status": "completed", "turns": 3, "usage": Usage(input=1000, output=100), "cost": 0.0014}
    return Trial(target=target, case=case, trial=trial, **usual | {"model_seconds": 1.0} | _OUTCOMES[outcome] | fields)


def rows(outcomes, target=TARGET, **fields):
    """Trials from a map of case to letters. `fields` go on each."""
    return [
        row(case, number, letter, target, **fields)
        for case, letters in outcomes.items()
        for number, letter in enumerate(letters, 1)
        if letter != "-"
    ]


def store(root, described, trials):
    """Write a run under `root`, with an id that sorts after every run there, and open it."""
    runs = Store(root)
    while (ids := runs.ids()) and described.id <= ids[-1]:
        described = msgspec.structs.replace(described, id=new_run_id()[0])
    with runs.create(described) as writer:
        for trial in trials:
            writer.append(trial)
    return runs.open(described.id)


def stored_run(root, outcomes, *, cases=None, targets=None, each=None, **fields):
    """A run from `{case: letters}` or `{target: {case: letters}}`.

    `cases` and `targets` map a name to fields of its info, `each` holds fields of every row, `fields` the manifest's.
    """
    by_target = outcomes if isinstance(next(iter(outcomes.values())), dict) else {TARGET: outcomes}
    first = next(iter(by_target.values()))
    described = manifest(
        {name: case_info(**(cases or {}).get(name, {})) for name in first},
        {name: target_info(**(targets or {}).get(name, {})) for name in by_target},
        **{"trials": max(map(len, first.values()))} | fields,
    )
    trials = [trial for name, letters in by_target.items() for trial in rows(letters, name, **each or {})]
    return store(root, described, trials)


def steady(count, letters):
    """`count` cases, all with the same outcomes."""
    return {f"case-{number:02}": letters for number in range(count)}


def baseline_path(root):
    return root / "results" / "baseline.json"


def save(run, root, **options):
    """Save `run` as the project's baseline, and return the lines that this prints."""
    return save_baseline(run, baseline_path(root), root=root, **{"policy": GatePolicy()} | options)


def summarize(run, root, against=None, **policy):
    """The gate's summary, against the project's baseline if it has one."""
    baseline = load_baseline(path) if (path := baseline_path(root)).exists() else None
    return compare(run, policy=GatePolicy(**policy), baseline=baseline, against=against, root=root)
