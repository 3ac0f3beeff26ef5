"""Finds the configuration differences between two runs of a target: model, parameters, prompts, tools, checks.

Reports, `history`, replays and `baseline save` all use it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.base.jsonvalue import JsonObject, as_text, fingerprint
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.gate.tally import Tally, answering_models
from evalmatrix.store.records import Criteria, Manifest, Sent
from evalmatrix.store.redaction import without_hashes
from evalmatrix.store.runs import StoredRun
from evalmatrix.transcript import ToolSpec

Subject: TypeAlias = Literal[
    "prompt", "tools", "model", "protocol", "parameters", "user", "judge", "goal", "schema", "cases", "env"
]

_LONGEST_PARAMETER = 16  # characters
_MOST_TRIALS_READ = 40  # per case, when collecting what it was sent


class SentByAgent(NamedTuple):
    """Fingerprints of the prompts and tools that an agent sent in a case's trials.

    An item may hold several fingerprints, joined by spaces.
    """

    prompts: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()


class Observed(NamedTuple):
    """The parts of a target's configuration that can be read only from its trials."""

    answered: tuple[str, ...]  # the models that answered, sorted
    sent: dict[str, SentByAgent]  # by case


NOTHING_OBSERVED = Observed((), {})


class CaseSetup(NamedTuple):
    """One case's configuration in a run. All fields but `user_target` and `judges` are fingerprints."""

    fingerprint: str
    prompt: str
    tools: str
    user_target: str = ""
    sent: SentByAgent = SentByAgent()
    judges: tuple[str, ...] = ()
    goal: str | None = None  # `goal` and `output_schema` are None in a baseline, which folds them into `fingerprint`
    output_schema: str | None = None


class Setup(NamedTuple):
    """One target's configuration in a run."""

    protocol: str
    model: str
    params: JsonObject  # as `brief_params` gives them
    prompt: str  # fingerprint of the model's own prompt, which replaces each case's
    simulated: bool
    answered: tuple[str, ...]  # the models that answered, sorted; empty if that is not known
    cases: Mapping[str, CaseSetup]
    appended: str = ""  # fingerprint of `append_prompt`
    env: Mapping[str, str] = {}


class SetupDifference(NamedTuple):
    subject: Subject
    text: str  # "model: gpt-6 to gpt-6-luna"
    cases: tuple[str, ...] = ()  # the cases that differ; empty if the whole target does


def brief_params(params: JsonObject) -> JsonObject:
    """Returns parameters that are safe to commit: a long value, which may be a prompt or a credential, is hashed."""
    brief = {}
    for key, value in params.items():
        is_long = len(as_text(value)) > _LONGEST_PARAMETER
        brief[key] = f"#{fingerprint(value)}" if is_long else value
    return brief


def observed_in(tallies: Mapping[str, Tally]) -> Observed:
    sent = {}
    for case, trials in tallies.items():
        if trials.seen_prompts or trials.seen_tools:
            sent[case] = SentByAgent(trials.seen_prompts, trials.seen_tools)
    return Observed(answering_models(tallies), sent)


def setup_of(manifest: Manifest, target: str, observed: Observed = NOTHING_OBSERVED) -> Setup:
    cases = {}
    for name in manifest.cases:
        case = manifest.case_as_run(target, name)
        sent = observed.sent.get(name, SentByAgent())
        judges = manifest.judges_of(target, [name])
        cases[name] = CaseSetup(
            case.fingerprint, case.prompt, case.tools, case.user_target, sent, judges, case.goal, case.output_schema
        )
    info = manifest.targets[target]
    params = brief_params(info.params)
    return Setup(
        info.protocol,
        info.model,
        params,
        info.prompt,
        info.simulated,
        observed.answered,
        cases,
        info.appended,
        info.env,
    )


def differences(now: Setup, before: Setup) -> list[SetupDifference]:
    """Lists the differences between two setups. Only shared cases count, so a filter does not look like a change."""
    return [*_of_model(now, before), *_of_parameters(now, before), *_of_cases(now, before)]


def _of_model(now: Setup, before: Setup) -> Iterator[SetupDifference]:
    if now.model != before.model:
        yield SetupDifference("model", f"model: {before.model} to {now.model}")
    elif now.answered and before.answered and now.answered != before.answered:
        yield SetupDifference("model", f"the model that answered: {listed(before.answered)} to {listed(now.answered)}")
    if now.protocol != before.protocol:
        yield SetupDifference("protocol", f"protocol: {before.protocol} to {now.protocol}")
    if now.simulated != before.simulated:
        yield SetupDifference("model", "only one of the two runs is simulated")
    if now.prompt != before.prompt:
        yield SetupDifference("prompt", "the model's own system prompt (`system_file`)")
    if now.appended != before.appended:
        yield SetupDifference("prompt", "the text added to the system prompt (`append_prompt`)")
    for name in sorted(now.env.keys() | before.env.keys()):
        if now.env.get(name) != before.env.get(name):
            yield SetupDifference("env", f"the agent's variable {name} (`env`)")


def _of_parameters(now: Setup, before: Setup) -> Iterator[SetupDifference]:
    for key in sorted(now.params.keys() | before.params.keys()):
        if now.params.get(key) != before.params.get(key):
            yield SetupDifference("parameters", f"parameter {key}: {_parameter(before, key)} to {_parameter(now, key)}")


def _parameter(setup: Setup, key: str) -> str:
    if key not in setup.params:
        return "not set"
    return clip(as_text(setup.params[key]), 60)


def _of_cases(now: Setup, before: Setup) -> Iterator[SetupDifference]:
    prompts_are_replaced = bool(now.prompt or before.prompt)
    found: dict[tuple[Subject, str], list[str]] = {}
    for name, case in now.cases.items():
        if name in before.cases:
            for difference in _of_case(case, before.cases[name], prompts_are_replaced):
                found.setdefault(difference, []).append(name)
    for (subject, what), names in found.items():
        yield SetupDifference(subject, f"{what}, in {plural(len(names), 'case')}", tuple(names))


def _of_case(now: CaseSetup, before: CaseSetup, prompt_is_replaced: bool) -> Iterator[tuple[Subject, str]]:
    if now.prompt != before.prompt and not prompt_is_replaced:
        yield "prompt", "the system prompt"
    if now.tools != before.tools:
        yield "tools", "the tools' names, descriptions or schemas"
    if _was_edited(now.sent.prompts, before.sent.prompts):
        yield "prompt", "the prompt that the agent sent"
    if _was_edited(now.sent.tools, before.sent.tools):
        yield "tools", "the tools that the agent offered"
    if now.user_target and before.user_target and now.user_target != before.user_target:
        yield "user", f"the model that plays the user: {before.user_target} to {now.user_target}"
    if now.judges and before.judges and now.judges != before.judges:
        yield "judge", f"the judge: {listed(before.judges)} to {listed(now.judges)}"
    if before.goal is not None and now.goal != before.goal:
        yield "goal", "the user's goal"
    if before.output_schema is not None and now.output_schema != before.output_schema:
        yield "schema", "the output schema"
    if now.fingerprint != before.fingerprint:
        yield "cases", "the input or the expectations"


def _was_edited(now: Collection[str], before: Collection[str]) -> bool:
    """Whether an agent's prompts or tools changed.

    If one side's are a subset of the other's, that is no change: perhaps only one model handed off to another agent.
    """
    ours = set(" ".join(now).split())
    theirs = set(" ".join(before).split())
    return not (ours <= theirs or theirs <= ours)


def definitions_of(run: StoredRun, target: str, case: str) -> tuple[Sent, Criteria | None]:
    """Returns what a case was sent, and its criteria (None if the run did not store them).

    An agent's trials can differ, so this reads up to `_MOST_TRIALS_READ` of them. It returns the tools of all those,
    and the prompts of the one with most prompts.
    """
    prompts: tuple[str, ...] = ()
    tools: dict[str, ToolSpec] = {}
    criteria = None
    rows = islice(run.rows(target, case), _MOST_TRIALS_READ)
    for key in dict.fromkeys(row.definitions for row in rows if row.definitions):
        sent, criteria = run.definitions.of(key)
        prompts = max(prompts, sent.prompts, key=len)
        for tool in sent.tools:
            tools.setdefault(tool.name, tool)
    whole = Sent(prompts, tuple(tools.values()))
    return without_hashes(whole) if run.manifest.redacted else whole, criteria


def check_fingerprints(criteria: Criteria) -> dict[str, tuple[str, ...]]:
    """Returns the fingerprints of a case's expectations, keyed by names that reveal no values."""
    found: dict[str, tuple[str, ...]] = {}
    for check in criteria.checks:
        for part in check.parts:
            name = check.name_of(part)
            found[name] = (*found.get(name, ()), part.fingerprint)
    return found


def swapped_tools(now: Iterable[ToolSpec], before: Iterable[ToolSpec]) -> tuple[list[str], list[str]]:
    """Returns the names of the removed tools, and of the added tools."""
    old, new = (dict.fromkeys(tool.name for tool in tools) for tools in (before, now))
    return [name for name in old if name not in new], [name for name in new if name not in old]


def lost_checks(
    now: Mapping[str, Collection[str]], before: Mapping[str, Collection[str]], went: Sequence[str], came: Sequence[str]
) -> list[str]:
    """Lists the expectations that were removed and not replaced, as in "1 of 2 answer_includes".

    An expectation about a removed tool (`went`) counts as replaced by the same key about an added tool (`came`).
    """
    counts = Counter({name: len(set(fingerprints)) for name, fingerprints in now.items()})
    lost = []
    for name, fingerprints in before.items():
        missing = had = len(set(fingerprints))
        for successor in (name, *_renamed(name, went, came)):
            taken = min(missing, counts[successor])
            counts[successor] -= taken
            missing -= taken
        if missing:
            lost.append(name if missing == had else f"{missing} of {had} {name}")
    return lost


def _renamed(name: str, went: Sequence[str], came: Sequence[str]) -> Iterator[str]:
    """Yields the names that an expectation would have if its tool was renamed. `name` comes from `Check.name_of`."""
    key, *words = name.split(" ")
    if words and words[0] in went:
        yield from (" ".join([key, tool, *words[1:]]) for tool in came)
