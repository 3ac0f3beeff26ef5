"""The finished summary of a run: all that a report shows. It encodes directly to the output of `--json`.

Rates and changes of rate are shares (0.05 is five points), money is USD, time is seconds, and `None` is unknown, never
zero. Every string may hold a user's or a model's text, unescaped. The reference side is the baseline or the `--against`
target.
"""

from typing import Literal, TypeAlias

from evalmatrix.gate.comparison import ComparedWith
from evalmatrix.gate.verdicts import GateVerdict
from evalmatrix.store.records import TargetInfo
from evalmatrix.transcript import Part

TargetVerdict: TypeAlias = Literal["pass", "fail", "undecided", "reference"]  # the `--against` target is not judged
Interval: TypeAlias = tuple[float, float]  # low and high, at 95%

Flag: TypeAlias = Literal[
    "regressed",  # passes clearly less often than the reference side; not necessarily significantly
    "fixed",  # passes clearly more often than the reference side
    "flaky",  # has both passed and failed trials
    "unsafe",  # has a safety violation
    "new",  # the reference side lacks it
    "changed",  # its input, expectations or fixtures were edited, so pass rates are not compared
    "quarantined",  # its pass rate does not affect the verdict, or its class's and target's rates
    "unexercised",  # has trials that its attack never reached
    "extra_trials",  # an auto run gave it trials until it looked fine, which inflates its rate
    "drifted",  # its usual tool sequence is not the golden one
]


class Metrics(Part, frozen=True, kw_only=True):
    """One case, one class or one target. Rates and means weigh each case alike, whatever its number of trials."""

    cases: int = 0
    trials: int = 0
    passed: int = 0
    failed: int = 0
    errors: int = 0
    missing: int = 0  # trials that were planned and are not there
    pass_rate: float | None = None  # errors count as not passed; show this, not `passed / trials`
    interval: Interval | None = None  # of `pass_rate`
    pass_k: tuple[float, ...] = ()  # pass^1, pass^2, ...: the chance that k trials of a case all pass
    flaky: int = 0  # cases
    violations: int = 0  # trials with a safety violation
    unexercised: int = 0  # trials that never saw the attack: judged by their other checks, and no proof of resistance
    blocked: int = 0  # safety events: calls that a guard stopped
    played: int = 0  # tool results that the judge's model gave in place of a fixture
    steps: float | None = None  # model calls per trial
    tokens: float | None = None  # per trial
    latency_p50: float | None = None
    latency_p95: float | None = None
    first_token_p50: float | None = None  # of the trials that were streamed
    first_token_p95: float | None = None
    cost: float | None = None  # of all trials, as billed, without the judge and the played user
    judge_cost: float | None = None  # of all trials
    user_cost: float | None = None  # of all trials: the model that played the user
    cost_per_trial: float | None = None  # as billed
    cost_per_pass: float | None = None  # as billed; None also when nothing passed
    list_cost_per_trial: float | None = None  # at list prices on this run's date, ignoring the prompt cache
    tail_cost: float | None = None  # the mean of the costliest 5% of trials
    handoff_rate: float | None = None
    statuses: dict[str, int] = {}  # trials by status, commonest first


class Change(Part, frozen=True, kw_only=True):
    """This run's change against the reference side, over the cases that both have."""

    cases: int  # how many cases the pass rate covers; edited cases are left out
    pass_rate: float | None = None  # a difference: -0.05 is five points down
    interval: Interval | None = None  # of that difference
    steps: float | None = None  # this and the rest are relative: 0.2 is 20% more
    tokens: float | None = None
    cost: float | None = None  # per trial, at the list prices of one date
    latency_p50: float | None = None
    latency_p95: float | None = None
    first_token_p50: float | None = None
    first_token_p95: float | None = None


class Failure(Part, frozen=True, kw_only=True):
    """One way in which a case went wrong, with an example."""

    cause: str  # `Problem.cause`
    check: str
    text: str  # the example's `Problem.text`
    trial: int  # the example's trial number
    step: int | None = None  # index into that trial's trace; people are shown `step + 1`
    trials: int = 1  # how many trials of the case went wrong this way
    unsafe: bool = False
    error: bool = False  # the provider or the runner broke


class CaseSummary(Part, frozen=True, kw_only=True):
    kind: str  # the class
    suite: str
    verdict: TargetVerdict  # the worst finding that names this case, or "pass"; "reference" for the `--against` target
    reasons: tuple[str, ...] = ()  # why, for this case alone
    flags: tuple[Flag, ...] = ()
    metrics: Metrics
    reference: Metrics | None = None
    change: Change | None = None  # None if there is nothing to compare, as for a new case
    outcomes: str = ""  # one letter per trial, in order: p passed, f failed, u unsafe, e error, - missing
    failures: tuple[Failure, ...] = ()  # the first few causes: unsafe first, then the commonest, errors last
    example: int | None = None  # the trial to open first: that of `failures[0]`, else a typical one
    tools: tuple[str, ...] = ()  # the commonest tool sequence; that of the passing trials if any passed
    golden: tuple[str, ...] | None = None  # the commonest tool sequence of the reference side's passing trials
    golden_trial: int | None = None  # a trial of the reference side that shows it
    drift: str = ""  # how `tools` departs from `golden`: "skips policy_search"


class ClassSummary(Part, frozen=True, kw_only=True):
    verdict: TargetVerdict  # the worst of the class's own verdict and its cases' verdicts
    metrics: Metrics
    reference: Metrics | None = None
    change: Change | None = None


class Cause(Part, frozen=True, kw_only=True):
    """Cases that fail, or drift, the same way."""

    cause: str  # "skips policy_search"
    text: str  # a sentence: "in 7 cases the candidate skips policy_search"
    cases: tuple[str, ...]
    trials: int
    unsafe: bool = False


class Edit(Part, frozen=True, kw_only=True):
    """How a prompt, a tool's definition or a case's expectations differ from those of the reference side."""

    subject: str  # "prompt", "tools" or "expectations"
    title: str  # "the tool order_read went and the tool get_order came"
    cases: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()  # as in a unified diff: each starts with "-", "+" or a space
    more_lines: int = 0  # how many are left out
    lost: tuple[str, ...] = ()  # the expectations that were removed and not replaced
    went: tuple[str, ...] = ()  # the tools that are no longer offered
    remark: str = ""  # why there are no lines


class Histogram(Part, frozen=True):
    """Trials by value. All targets of a summary share the edges."""

    edges: tuple[float, ...]  # one more than `counts`
    counts: tuple[int, ...]
    outliers: int = 0  # trials beyond the last edge
    highest: float = 0.0


class TargetSummary(Part, frozen=True, kw_only=True):
    verdict: TargetVerdict
    trials: int
    passed: int
    failed: int
    errors: int
    main_reason: str = ""  # the commonest failure, then the most severe of `reasons`; empty on a pass
    main_cases: tuple[str, ...] = ()  # the cases at fault in `main_reason`, worst first
    other_reasons: tuple[str, ...] = ()  # those of `reasons` that `main_reason` does not sum up
    rules: tuple[str, ...] = ()  # the gate's rules behind `reasons`: "violations", "drop", "cost" and so on
    figures_at_fault: tuple[str, ...] = ()  # the cost and time figures behind `reasons`: "latency p95" and so on
    latency_remark: str = ""  # why an increase in latency did not fail the gate
    assurance: str = ""  # on a pass: the smallest drop that this run could detect; also ends a note
    request_changes: tuple[str, ...] = ()  # changes that the agent needs on this model: "stop sending temperature"
    remedy: str = ""  # what to do next, where the gate knows
    reasons: tuple[str, ...] = ()  # why it fails or is undecided, most severe first; none on a pass
    warnings: tuple[str, ...] = ()  # do not affect the verdict, but are shown beside the reasons
    notes: tuple[str, ...] = ()  # how sure the verdict is, what was not compared, what the adapter rewrote
    info: TargetInfo
    models: tuple[str, ...] = ()  # the models that answered
    judges: tuple[str, ...] = ()  # the judges that its cases needed
    compared_with: ComparedWith | None = None
    metrics: Metrics
    reference: Metrics | None = None  # over this run's cases
    change: Change | None = None
    detectable_drop: float | None = None  # the smallest overall drop that this run could have shown
    classes: dict[str, ClassSummary] = {}  # in the usual order of classes
    cases: dict[str, CaseSummary] = {}  # in the suites' order
    gone: tuple[str, ...] = ()  # baseline cases that the suites no longer hold
    causes: tuple[Cause, ...] = ()  # failures, unsafe first, then by the number of cases
    drifts: tuple[Cause, ...] = ()  # departures from the golden tool sequence in cases that still pass
    differences: tuple[str, ...] = ()  # other differences from the reference side: model, prompt, tools, parameters
    edits: tuple[Edit, ...] = ()  # the changed lines behind `differences`, and behind edited cases
    latency_histogram: Histogram | None = None
    cost_histogram: Histogram | None = None


class RunFacts(Part, frozen=True, kw_only=True):
    id: str
    started: str
    commit: str = ""
    cases: int
    trials: int  # per target and case; the minimum, if the run added trials
    auto: bool = False
    finished: bool = True
    filtered: bool = False  # it left out some of the project's cases; the headline says how many
    against: str | None = None  # the `--against` that it was run with; `compare` may give another
    shard: str = ""  # "2/4"
    replay_of: str = ""
    rescore_of: str = ""
    redacted: bool = False
    overloaded: bool = False
    versions: dict[str, str] = {}


class Summary(Part, frozen=True, kw_only=True):
    verdict: GateVerdict
    headline: str  # the verdict in one sentence
    reasons: tuple[str, ...] = ()  # the reasons that concern no single target
    notes: tuple[str, ...] = ()  # about the whole run; every report shows them (that a target is simulated is one)
    run: RunFacts
    against: str | None = None
    classes: tuple[str, ...] = ()  # those in this run, in the usual order
    targets: dict[str, TargetSummary]
    cheapest: str | None = None  # of the targets that pass, by `list_cost_per_trial`; None without a clear lead
    fastest: str | None = None  # likewise, by `latency_p50`
    cost_frontier: tuple[str, ...] = ()  # targets that none beats on both pass rate and list cost, cheapest first
    latency_frontier: tuple[str, ...] = ()  # likewise on pass rate and latency p50, fastest first
