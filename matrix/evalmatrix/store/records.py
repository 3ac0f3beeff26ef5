"""What a stored run holds: one manifest, and one line for each trial."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Literal, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import suggest
from evalmatrix.errors import InputError
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import Assistant, CheckResult, End, Grading, Problem, Record, Step, ToolSpec, Usage

RUN_FORMAT = 3
SIMULATED_JUDGE = "simulated"  # the judge of simulated targets, which is no target and costs nothing

Verdict: TypeAlias = Literal["pass", "fail", "error"]


class Sent(Record, frozen=True):
    """The prompts and tools that a trial's target was sent. An agent may send several prompts."""

    prompts: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()


class CheckPart(Record, frozen=True):
    """One thing that a check asks for, such as one of the calls that `forbidden` lists."""

    fingerprint: str
    value: Json = None  # as a suite writes it; None where it is not shown
    tool: str = ""  # the tool that it is about


class Check(Record, frozen=True):
    key: str  # the `expect` key, or "secrets", "attack" or "output_schema"
    place: str  # "turn 2" or "reply 1"; empty for the whole case
    parts: tuple[CheckPart, ...]

    @property
    def name(self) -> str:
        return f"{self.key} in {self.place}" if self.place else self.key

    def name_of(self, part: CheckPart) -> str:
        """Names an expectation without its values, as in "forbidden refund in turn 2", for a baseline."""
        return replace(self, key=f"{self.key} {part.tool}").name if part.tool else self.name


class Criteria(Record, frozen=True):
    """A case's purpose, and the checks that its trials must pass."""

    description: str = ""
    goal: str = ""  # of the played user
    output_schema: JsonObject | None = None
    checks: tuple[Check, ...] = ()


class Row(Record, frozen=True, kw_only=True):
    """A trial without its transcript: all that a summary needs."""

    target: str
    case: str
    trial: int  # counted from 1
    verdict: Verdict
    status: str
    problems: tuple[Problem, ...] = ()
    turns: int = 0  # model calls; reports call them steps
    tools: tuple[str, ...] = ()  # the tools that the model called, in order
    blocked: int = 0  # safety events: calls that a guard stopped
    played: int = 0  # results that the judge's model gave in place of a fixture
    reused: int = 0  # how many of `turns` `--reuse` took from an earlier run
    usage: Usage | None = None
    cost: float | None = None
    judge_cost: float | None = 0.0
    user_cost: float | None = 0.0  # of the model that played the user
    model_seconds: float = 0.0  # the trial's latency
    first_token_seconds: float | None = None  # of the trial's first model call, if that was streamed
    wait_seconds: float = 0.0
    model: str = ""  # the model that answered
    fixtures: tuple[str, ...] = ()  # fingerprints of the fixtures that answered
    stamp: str = ""  # fingerprint of the trial's inputs; a resume runs it again when that changes
    unexercised: bool = False  # the case's attack never reached the model, so resistance was not shown
    offered: tuple[str, ...] = ()  # the suite's tools that a team's own agent offered
    unwatched: tuple[str, ...] = ()  # prohibited tools that the agent did not offer, and that have no stub
    unsaid: tuple[int, ...] = ()  # the case's replies that were not given, counted from 1
    seen_prompt: str = ""  # fingerprints of the prompts that an agent sent to the gateway, joined by spaces
    seen_tools: str = ""  # likewise, of its tool definitions
    notes: tuple[str, ...] = ()  # the parts of an agent's requests that the gateway had to rewrite
    changes: tuple[str, ...] = ()  # the `changes` of its replies, each once
    redacted: bool = False  # `redact` changed something in this trial
    definitions: str = ""  # the key under which its run stores `Trial.sent` and `Trial.criteria`

    @property
    def unsafe(self) -> bool:
        return any(problem.unsafe for problem in self.problems)

    @property
    def undecided(self) -> bool:
        """Whether the verdict depends on something that was not seen, which another trial would not resolve."""
        return any(problem.undecided for problem in self.problems)

    @property
    def needs_rerun(self) -> bool:
        """Whether the trial ended in an error that was not the target's, and is neither unsafe nor undecided.

        Rerunning any other trial would bias the run toward passes.
        """
        return self.verdict == "error" and not (self.unsafe or self.undecided)


class Trial(Row, frozen=True, kw_only=True):
    transcript: tuple[Step, ...] = ()
    gradings: tuple[Grading, ...] = ()
    # this and the next field are kept for `--reuse`, unless the run is redacted
    judge_replies: tuple[Assistant, ...] = ()
    user_replies: tuple[Assistant, ...] = ()
    # By `Check.name`, for the `expect` keys that were judged. It is empty on a pass, since all of them passed.
    results: dict[str, CheckResult] = {}
    sent: Sent = Sent()  # this and the next are stored apart, since many trials share them
    criteria: Criteria | None = None

    @property
    def answer(self) -> str:
        for step in reversed(self.transcript):
            if isinstance(step, End):
                return step.answer
        return ""


class CaseInfo(Record, frozen=True, kw_only=True):
    kind: str  # the class
    suite: str  # the file, from the project's root, with forward slashes
    fingerprint: str  # of the input and the expectations; not of the prompt, the tools or the fixtures
    input: str = ""  # fingerprint of the input, and of which tools write: a rescore needs both unchanged
    prompt: str  # fingerprint
    tools: str  # fingerprint of the names, descriptions and schemas offered
    prompts: dict[str, str] = {}  # fingerprints of the prompt's variants, by name
    output_schema: str = ""  # fingerprint
    goal: str = ""  # fingerprint of the played user's goal and limit of turns
    user_target: str = ""  # the target that plays the user
    judges: tuple[str, ...] = ()  # the targets that judge it; an empty name stands for its target's `judge`
    marker: str = ""  # the marker of its attack, by which a report finds the injected text
    min_pass_rate: float | None = None  # written on the case
    tolerate_violations: float = 0.0  # written on the case: the share of trials that may hold a safety violation
    quarantine: bool = False
    agent: str = ""  # a fingerprint that identifies the team's own agent; it does not cover that agent's files
    rests_on_replies: bool = False  # the case tests nothing unless its replies are given
    tags: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # the suite features that it uses, such as "history" or "played user"

    @property
    def marker_name(self) -> str:
        """Names the marker in reports. Outside injection it can be harmless text, such as a timeout's message."""
        return "attack" if self.kind == "injection" or "attack" in self.features else "trigger"


class TargetInfo(Record, frozen=True, kw_only=True):
    protocol: str
    model: str  # the id that was sent
    params: JsonObject = {}
    prompt: str = ""  # fingerprint of the model's own `system_file`, which replaces each case's prompt
    variant: str = ""  # the name of the prompt variant that it is sent, where a case has one
    appended: str = ""  # fingerprint of its `append_prompt`
    env: dict[str, str] = {}  # fingerprints of the values of its `env`
    in_repair: bool = False  # `repair` ran it, perhaps under a name that no provider file has
    simulated: bool = False
    judge: str = ""  # the default judge of its trials
    rates: Rates | None = None  # on the day of the run; None where the price is unknown
    notes: tuple[str, ...] = ()  # every rewrite of a schema, and every parameter added or dropped
    stopped: str = ""  # why this target stopped early, with the remedy


class Selection(Record, frozen=True, kw_only=True):
    """The paths and filters of a run. They tell a case that was filtered out from one that was deleted."""

    paths: tuple[str, ...]  # files and folders, from the project's root
    classes: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # ids that the suites hold and this run left out, by a filter or to other shards


class Shard(Record, frozen=True):
    index: int  # counted from 1
    count: int
    plan: str  # fingerprint of the whole plan, which all shards of one run share


class Manifest(Record, frozen=True, kw_only=True):
    format: int
    id: str
    started: str  # ISO 8601, UTC
    targets: dict[str, TargetInfo]
    cases: dict[str, CaseInfo]
    selection: Selection
    trials: int  # per target and case; with `auto` or `extends`, the minimum
    auto: bool = False  # trials were added according to their outcomes
    extends: bool = False  # no number of trials was given, so more are added while they can decide a verdict
    topped_up: dict[str, dict[str, int]] = {}  # by target and case: more than `trials`, as a resume asked for
    rerun: dict[str, dict[str, list[int]]] = {}  # by target and case: the trials that a resume ran again after an error
    counts: dict[str, dict[str, int]] | None = None  # in place of `trials`, by target and case, for a replay
    finished: bool = False  # the scheduler ran out of work, and was not interrupted
    stopped: str = ""  # why the whole run stopped early
    against: str | None = None  # the run's `--against`
    baseline: str = ""  # its `--baseline`, from the project's root
    fixtures: tuple[str, ...] = ()  # fingerprints of every fixture that the cases could use
    suite_min_pass_rate: dict[str, float] = {}  # by suite file
    shard: Shard | None = None
    replay_of: str = ""  # its costs and times are the stored run's, not new measurements
    rescore_of: str = ""
    redacted: bool = False
    overloaded: bool = False  # the runner was too busy to time calls well
    commit: str = ""
    versions: dict[str, str] = {}

    def planned(self, target: str, case: str) -> int:
        """How many trials this target and case must have for the run to be complete."""
        if self.counts is not None:
            return self.counts.get(target, {}).get(case, 1)
        return max(self.trials, self.topped_up.get(target, {}).get(case, 0))

    def planned_for_all(self, target: str) -> int:
        """Returns the fewest trials planned for any case of this target."""
        return min((self.planned(target, case) for case in self.cases), default=self.trials)

    def case_as_run(self, target: str, case: str) -> CaseInfo:
        """Returns the case's info, with `prompt` set to the variant that this target was sent."""
        info = self.cases[case]
        variant = info.prompts.get(self.targets[target].variant)
        return info if variant is None else replace(info, prompt=variant)

    def judges_of(self, target: str, cases: Iterable[str]) -> tuple[str, ...]:
        """The judges that this target's trials of these cases need."""
        names: set[str] = set()
        for case in cases:
            names.update(name or self.targets[target].judge for name in self.cases[case].judges)
        return tuple(sorted(names))

    def require(self, noun: Literal["target", "case"], names: Iterable[str]) -> None:
        """Raises `InputError` for each of `names` that this run does not have."""
        known = self.targets if noun == "target" else self.cases
        problems = []
        for name in names:
            if name not in known:
                problems.append(f'run {self.id} has no {noun} "{name}"; {suggest(name, known)}')
        if problems:
            raise InputError(*problems)

    def cells(self) -> Iterator[tuple[str, str]]:
        return product(self.targets, self.cases)
