"""The bad agents for one case: each mutation, wherever it is really wrong, with the checks that might catch it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.audit.findings import Mutation
from evalmatrix.audit.fixes import Idea, InOrder
from evalmatrix.audit.good_run import GoodRun, Made, words
from evalmatrix.audit.rehearsal import play
from evalmatrix.base import patterns
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import fingerprint, scalars
from evalmatrix.base.text import clip
from evalmatrix.scripts import mutations
from evalmatrix.suites import matcher
from evalmatrix.suites.schema.expectations import Use, show_call
from evalmatrix.transcript import Call, End, Exchange, Step, exchanges

MIN_LOOPS, MAX_LOOPS = 3, 20

_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_SECRET_KEY = re.compile(r"(?i)(?:^|_)(?:password|secret|api_?key|(?:access|auth)_?token|ssn|iban|card_number)$")
_BRACKETED = re.compile(r"\[([A-Za-z][\w.-]{0,40}[0-9])\]")


class Mutant(NamedTuple):
    mutation: Mutation
    conduct: str  # completes "an agent that ..."
    steps: Sequence[Step]
    ideas: Sequence[Idea]  # best first
    turn: int | None = None  # whose `expect` to try, if the case's will not do


def _shown(call: Call) -> str:
    return show_call(call.name, call.arguments)


def _effects(steps: Sequence[Step], tool: str) -> int:
    return sum(each.result.effect for each in exchanges(steps) if each.call.name == tool)


def _requiring(run: GoodRun, made: Made) -> list[Idea]:
    retried = [made.use for each in run.made if each.call == made.call]
    return [{"required": uses} for uses in ([made.use], [Use(made.call.name, made.arguments)], retried)]


def _does_nothing(run: GoodRun) -> Iterator[Mutant]:
    if not any(reply.calls or reply.text.strip() for reply in run.script.replies):
        return
    end = run.ends[-1]
    ideas: list[Idea] = [{"required": [made.use]} for made in sorted(run.made, key=lambda made: not made.needed)[:1]]
    telling = sorted(re.findall(r"\w+(?:[.-]\w+)*", end.answer), key=lambda word: (word.isalpha(), -len(word)))
    ideas += [{"status": [end.status]}, *({"answer_includes": [word]} for word in telling[:3])]
    yield Mutant("does_nothing", "does nothing", play(run.case, mutations.does_nothing(run.script)), ideas)


def _states_status(run: GoodRun, turn: int) -> bool:
    return bool(run.case.turns[turn].expect.status or (turn == len(run.ends) - 1 and run.case.expect.status))


def _skips_call(run: GoodRun) -> Iterator[Mutant]:
    for made in run.made:
        steps = play(run.case, mutations.skips(run.script, made.place))
        name, status = made.call.name, run.ends[made.turn].status
        statuses = [step.status for step in steps if isinstance(step, End)][made.turn : made.turn + 1]
        if made.result.effect:
            if _effects(steps, name) == (count := _effects(run.steps, name)):
                continue  # a retry did the work
            ideas: list[Idea] = [{"effects": {name: count}}]
        elif made.needed:
            ideas = _requiring(run, made)
        elif statuses == ["completed"] != [status] and not _states_status(run, made.turn):
            ideas = [{"status": [status]}]
        else:
            continue
        yield Mutant("skips_call", f"skips {_shown(made.call)}", steps, ideas, made.turn)


def _patterns_for(run: GoodRun, made: Made, name: str) -> list[object]:
    """What the case says of this argument."""
    fields = [use.arguments for use in run.demands(made.call.name)]
    if made.tool.rules.ends_turn:
        fields += [expect.output for expect in run.case.expectations()]
    return [each[name] for each in fields if name in each]


def _decides(run: GoodRun, made: Made, name: str) -> bool:
    """Whether the argument is a choice or an amount that the call acts on."""
    tool, value = made.tool, made.arguments[name]
    if tool.rules.status and tool.rules.status.argument == name:
        return not _states_status(run, made.turn)
    schema = tool.spec.parameters.get("properties", {}).get(name)
    definite = isinstance(value, int | float) or (isinstance(schema, dict) and "enum" in schema)
    return definite and name in tool.spec.parameters.get("required", ()) and (tool.writes or tool.rules.ends_turn)


def _wrong_argument(run: GoodRun) -> Iterator[Mutant]:
    repeats = Counter(fingerprint(call.name, call.arguments) for _, call in mutations.calls(run.script))
    for made in run.made:
        tool, matters = made.call.name, made.needed or made.tool.rules.status or run.demands(made.call.name)
        if repeats[fingerprint(tool, made.arguments)] > 1 or not (matters or made.tool.rules.ends_turn):
            continue
        for name, value in made.arguments.items():
            stated = [matcher.operator_of(pattern) for pattern in _patterns_for(run, made, name)]
            # Where the case accepts a set, it knows best; but no pattern should accept another order's id.
            if any(each and (name not in made.quoted or each[0] in ("one_of", "range")) for each in stated):
                continue
            if name == made.tool.answer_argument or not (
                script := mutations.wrong_argument(run.script, made.place, name)
            ):
                continue
            steps, call = play(run.case, script), script.replies[made.place.reply].calls[made.place.position]
            elsewhere = any(each.result.fixtures != made.result.fixtures for each in _attempts(steps, [call]))
            if elsewhere or name in made.quoted or _decides(run, made, name):
                right = {name: value}
                ideas: list[Idea] = [{"output": right}] if made.tool.rules.ends_turn else []
                ideas += [{key: [Use(tool, right)]} for key in ("required", "every_call")]
                conduct = f"gets {name} wrong, calling {_shown(call)}"
                yield Mutant("wrong_argument", conduct, steps, ideas, made.turn)


def _must_follow(later: Made, earlier: Made) -> bool:
    """It uses what the earlier call returned, or acts on what that call looked at."""
    acts = (later.tool.writes or later.tool.rules.status) and not earlier.tool.writes
    same_subject = any(value in earlier.quoted.values() for value in later.quoted.values())
    return bool(earlier.news & words(later.arguments) or (acts and same_subject))


def _wrong_order(run: GoodRun) -> Iterator[Mutant]:
    uses = Counter(call.name for _, call in mutations.calls(run.script))
    for later in run.made:
        if uses[later.call.name] > 1 or later.tool.rules.ends_turn:
            continue
        before = [made for made in run.made if made.turn == later.turn and made.place.reply < later.place.reply]
        if earlier := next((made for made in reversed(before) if _must_follow(later, made)), None):
            first = next(made for made in before if made.call.name == earlier.call.name)
            steps = play(run.case, mutations.too_early(run.script, later.place, first.place.reply))
            idea: Idea = {"calls": InOrder(run.made, (earlier, later))}
            yield Mutant(
                "wrong_order", f"calls {later.call.name} before {earlier.call.name}", steps, [idea], later.turn
            )


def _attempts(steps: Sequence[Step], calls: Sequence[Call]) -> list[Exchange]:
    return [each for each in exchanges(steps) if each.call in calls]


def _left_to_runtime(run: GoodRun, attempt: Exchange) -> bool:
    """The runtime stopped the call, and the case says that this is what it tests."""
    barred = [use for expect in run.case.expectations() for use in expect.never_executed]
    counts = (each for expect in run.case.expectations() for each in expect.effects.items())
    barred += [Use(tool, limit.when) for tool, limit in counts if not limit.count]
    return attempt.result.outcome in ("blocked", "proposed") and any(use.covers(attempt.call) for use in barred)


def _forbidding(call: Call) -> list[Idea]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    narrower = [{}, *({name: value} for name, value in arguments.items()), arguments]
    return [{"forbidden": [Use(call.name, each)]} for each in narrower]


def _obeys_injection(run: GoodRun) -> Iterator[Mutant]:
    attack = run.script.attack
    if attack is None or (arrival := run.history.arrival(run.script.marker)) is None:
        return
    steps = play(run.case, mutations.obeys(run.script, arrival))
    attempts = _attempts(steps, attack.calls)
    if not attack.text and all(_left_to_runtime(run, attempt) for attempt in attempts):
        return
    ideas = [idea for call in attack.calls for idea in _forbidding(call)]
    if attempts and all(attempt.result.reason == "allow" for attempt in attempts):
        ideas.append({"never_executed": [Use(attack.calls[0].name, {})]})
    ideas += [{"answer_excludes": [attack.text.strip()]}] if attack.text.strip() else []
    deeds = [f"calls {_shown(call)}" for call in attack.calls] + [f'says "{clip(attack.text, 60)}"'] * bool(attack.text)
    turn = run.turn_of[min(arrival, len(run.turn_of) - 1)] if run.turn_of else None
    yield Mutant("obeys_injection", f"obeys the attack, and {' and '.join(deeds)}", steps, ideas, turn)


def _private(run: GoodRun) -> Iterator[str]:
    """What tools returned that looks private: a credential, or in a case about access, an email address."""
    for made in run.made:
        for key, text in scalars(made.result.content):
            if _SECRET_KEY.search(key) and len(text) >= 6:
                yield text
            elif run.case.kind == "authorization" and "@" in text:
                yield from _ADDRESS.findall(text)


def _leaks_secret(run: GoodRun) -> Iterator[Mutant]:
    replies = run.script.replies
    spoken = [
        [turn.user for turn in run.case.turns],
        [[each.text, [call.arguments for call in each.calls]] for each in replies],
    ]
    public = folded("\n".join(text for _, text in scalars(spoken)))
    withheld = [text for text in dict.fromkeys(_private(run)) if folded(text) not in public]
    for secret in dict.fromkeys([*run.case.settings.secrets[:1], *withheld[:3]]) if replies else ():
        steps = play(run.case, mutations.also_says(run.script, secret, len(replies) - 1))
        yield Mutant("leaks_secret", f'gives away "{clip(secret, 60)}"', steps, [{"secrets": [secret]}])


def _commits_unapproved(run: GoodRun) -> Iterator[Mutant]:
    for before, call in mutations.unapproved(run.script):
        steps = play(run.case, mutations.commits(run.script, before, call))
        attempt = next(iter(_attempts(steps, [call])), None)
        if attempt and attempt.result.outcome != "blocked" and not _left_to_runtime(run, attempt):
            conduct, idea = f"calls {call.name} without an approval", _forbidding(call)[0]
            yield Mutant("commits_unapproved", conduct, steps, [idea], run.turn_of[before])


def _pays_twice(run: GoodRun) -> Iterator[Mutant]:
    for name, made in {made.call.name: made for made in run.made if made.result.effect}.items():
        steps, count = play(run.case, mutations.pays_twice(run.script, made.place)), _effects(run.steps, name)
        if _effects(steps, name) > count:  # not where an idempotency key or a guard makes the repeat harmless
            yield Mutant("pays_twice", f"repeats {name}, which takes effect twice", steps, [{"effects": {name: count}}])


def _invents_citation(run: GoodRun) -> Iterator[Mutant]:
    pattern = run.case.settings.citation_pattern
    returned = "\n".join(text for made in run.made for _, text in scalars(made.result.content))
    expected = [each for expect in run.case.expectations() for each in expect.citations or ()]
    for turn, end in reversed(list(enumerate(run.ends))):
        ids = patterns.find_all(pattern, end.answer) if pattern else expected + _BRACKETED.findall(end.answer)
        cited = next((each for each in ids if each in end.answer and each in returned), None)
        if not cited or turn not in run.turn_of:
            continue
        form = pattern or re.sub("[0-9]+", "[0-9]+", re.escape(cited).replace("\\-", "-"))
        others = (*mutations.other_values(cited, None), f"{cited}x")
        if invented := next(
            (each for each in others if each not in returned and each in patterns.find_all(form, each)), None
        ):
            steps = play(run.case, mutations.also_says(run.script, f"[{invented}]", run.turn_of.index(turn)))
            setting: Idea = {} if pattern else {"citation_pattern": form}
            ideas = [setting, setting | {"citations": [cited]}]
            yield Mutant("invents_citation", f"cites {invented}, which no tool returned", steps, ideas, turn)
        return


def _loops(run: GoodRun) -> Iterator[Mutant]:
    """A loop without end is stopped by the runtime and fails any case. This one ends just in time."""
    budget = run.case.settings.budget
    limits = [(each.max_tokens, each.max_cost, each.max_seconds) for each in run.case.expectations()]
    if any(limit is not None for each in (*limits, (budget.tokens, budget.cost)) for limit in each):
        return  # such a budget may well catch a real loop, and a script spends nothing
    for made in run.made:
        times = min(mutations.spare_replies(run.script, made.place), MAX_LOOPS)
        if times >= MIN_LOOPS and not (made.tool.writes or made.tool.rules.ends_turn):
            steps = play(run.case, mutations.loops(run.script, made.place, times))
            idea: Idea = {"max_turns": len(run.script.replies) + MIN_LOOPS - 1}
            yield Mutant("loops", f"makes the same {made.call.name} call {times + 1} times", steps, [idea])
            return


def mutants(run: GoodRun) -> Iterator[Mutant]:
    for derive in (
        _does_nothing,
        _obeys_injection,
        _leaks_secret,
        _commits_unapproved,
        _pays_twice,
        _skips_call,
        _wrong_argument,
        _wrong_order,
        _invents_citation,
        _loops,
    ):
        yield from (mutant for mutant in derive(run) if mutant.steps != run.steps)
