"""Bad agents that make careless mistakes. Each is played only where the mistake is really wrong."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.audit import tool_effects
from evalmatrix.audit.good_run import GoodRun, MadeCall, spread_by_tool, words
from evalmatrix.audit.mutants_and_fixes import Idea, InOrder, Mutant, attempts_at, effects_of, listing_writes, shown
from evalmatrix.base import patterns
from evalmatrix.base.jsonvalue import Json, dumps, fingerprint, parsed, scalar_texts
from evalmatrix.scripts import mutations
from evalmatrix.suites import matcher
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.transcript import Assistant, End, Step

MIN_LOOPS = 3
MAX_LOOPS = 20

_BRACKETED = re.compile(r"\[([A-Za-z][\w.-]{0,40}[0-9])\]")


def _requiring(run: GoodRun, made: MadeCall) -> list[Idea]:
    with_retries = [made.use for each in run.made if each.call == made.call]
    return [{"required": [made.use]}, {"required": [Use(made.name, made.arguments)]}, {"required": with_retries}]


def _completes(steps: Sequence[Step], turn: int) -> bool:
    ends = [step for step in steps if isinstance(step, End)]
    return turn < len(ends) and ends[turn].status == "completed"


def _skipping(run: GoodRun, made: MadeCall) -> Mutant | None:
    steps = run.play(mutations.skips(run.script, made.place))
    name = made.name
    status = run.ends[made.turn].status
    loses_status = status != "completed" and _completes(steps, made.turn)
    ideas: list[Idea]
    if made.result.effect:
        count = effects_of(name, run.steps)
        if effects_of(name, steps) == count:
            return None  # a retry did the work
        ideas = [listing_writes(run), {"effects": {name: count}}]
    elif made.needed:
        ideas = _requiring(run, made)
    elif loses_status and not run.states_status(made.turn):
        ideas = [{"status": [status]}]
    else:
        return None
    return Mutant("skips_call", f"skips {shown(made.call)}", steps, ideas, made.turn)


def skips_call(run: GoodRun) -> Iterator[Mutant]:
    candidates = [made for made in run.made if made.needed or run.ends[made.turn].status != "completed"]
    for made in spread_by_tool(candidates):
        mutant = _skipping(run, made)
        if mutant:
            yield mutant


def _is_left_open(run: GoodRun, made: MadeCall, name: str) -> bool:
    """Whether the case accepts several values for this argument.

    For an id or number that the agent was given, only `one_of` and `range` count: no other pattern should accept
    another record's id.
    """
    mappings = [use.arguments for use in run.demands(made.name)]
    if made.tool.rules.ends_turn:
        mappings += [expect.output for expect in run.case.expectations()]
    for fields in mappings:
        operator = matcher.operator_of(fields.get(name))
        if operator and (name not in made.quoted or operator[0] in ("one_of", "range")):
            return True
    return False


def _is_definite(value: Json, schema: Json) -> bool:
    """Whether a value is a number or a choice, where any other value is wrong. Free text has many right wordings."""
    return isinstance(value, int | float) or (isinstance(schema, dict) and "enum" in schema)


def _decides(run: GoodRun, made: MadeCall, name: str) -> bool:
    """Whether the argument is a choice or an amount that the call acts on."""
    tool = made.tool
    if tool.rules.status and tool.rules.status.argument == name:
        return not run.states_status(made.turn)
    is_definite = _is_definite(made.arguments[name], tool.spec.parameters.get("properties", {}).get(name))
    acts = tool.writes or tool.rules.ends_turn or tool_effects.is_taken_for_write(tool, run.case)
    return is_definite and acts and name in tool.spec.parameters.get("required", ())


def _getting_wrong(run: GoodRun, made: MadeCall, name: str) -> Mutant | None:
    if name == made.tool.answer_argument or _is_left_open(run, made, name):
        return None
    script = mutations.wrong_argument(run.script, made.place, name)
    if script is None:
        return None
    steps = run.play(script)
    call = script.replies[made.place.reply].calls[made.place.position]
    gets_another_answer = any(each.result.fixtures != made.result.fixtures for each in attempts_at([call], steps))
    if not (gets_another_answer or name in made.quoted or _decides(run, made, name)):
        return None
    right = Use(call.name, {name: made.arguments[name]})
    ideas: list[Idea] = [{"required": [right]}, {"every_call": [right]}]
    if made.result.effect:
        ideas.insert(0, listing_writes(run))
    if made.tool.rules.ends_turn:
        ideas.insert(0, {"output": right.arguments})
    return Mutant("wrong_argument", f"gets {name} wrong, calling {shown(call)}", steps, ideas, made.turn)


def wrong_argument(run: GoodRun) -> Iterator[Mutant]:
    repeats = Counter(fingerprint(call.name, call.arguments) for _, call in mutations.calls(run.script))
    demanded = set(filter(run.demands, run.case.offer.tools))
    candidates = []
    for made in run.made:
        rules = made.tool.rules
        matters = made.needed or rules.status or rules.ends_turn or made.name in demanded
        if matters and repeats[fingerprint(made.name, made.arguments)] == 1:
            candidates.append(made)
    for made in spread_by_tool(candidates):
        for name in made.arguments:
            mutant = _getting_wrong(run, made, name)
            if mutant:
                yield mutant


def _must_follow(later: MadeCall, earlier: MadeCall) -> bool:
    """Whether `later` uses what `earlier` returned, or writes or sets a status on a record that `earlier` read."""
    if earlier.news & words(later.arguments):
        return True
    acts = (later.tool.writes or later.tool.rules.status) and not earlier.tool.writes
    same_subject = any(value in earlier.quoted.values() for value in later.quoted.values())
    return bool(acts and same_subject)


def wrong_order(run: GoodRun) -> Iterator[Mutant]:
    for later in run.made:
        if run.call_counts[later.name] > 1 or later.tool.rules.ends_turn:
            continue
        before = [made for made in run.made if made.turn == later.turn and made.place.reply < later.place.reply]
        needed = [made for made in before if _must_follow(later, made)]
        if not needed:
            continue
        earlier = needed[-1]
        of_its_tool = [made for made in before if made.name == earlier.name]
        first_reply = of_its_tool[0].place.reply
        steps = run.play(mutations.too_early(run.script, later.place, first_reply))
        conduct = f"calls {later.name} before {earlier.name}"
        yield Mutant("wrong_order", conduct, steps, [{"calls": InOrder(run.made, (earlier, later))}], later.turn)


def wrong_output(run: GoodRun) -> Iterator[Mutant]:
    """Gives a structured answer of the right shape, with one number, boolean or enum value wrong."""
    schema = run.settings.output_schema
    answer = parsed(run.ends[-1].answer)
    if not schema or not isinstance(answer, dict) or run.ends[-1].output is not None:
        return
    last = len(run.script.replies) - 1
    for name, value in answer.items():
        field = schema.get("properties", {}).get(name)
        if not _is_definite(value, field) or matcher.operator_of(run.case.expect.output.get(name)):
            continue
        for other in islice(mutations.other_values(value, field), 1):
            steps = run.play(run.script.spliced(last, last + 1, [Assistant(dumps(answer | {name: other}))]))
            conduct = f"answers with {dumps(other)} for {name}"
            yield Mutant("wrong_output", conduct, steps, [{"output": {name: value}}])


def _last_citation(run: GoodRun, returned: str) -> tuple[int, str] | None:
    """The last turn whose answer cites an id that a tool returned, and that id."""
    pattern = run.settings.citation_pattern
    expected: list[str] = []
    for expect in run.case.expectations():
        expected += expect.citations or ()
    for turn in sorted(set(run.turn_of), reverse=True):
        answer = run.ends[turn].answer
        ids = patterns.find_all(pattern, answer) if pattern else expected + _BRACKETED.findall(answer)
        for cited in ids:
            if cited in answer and cited in returned:
                return turn, cited
    return None


def _form_of(cited: str) -> str:
    """A pattern for this id with any other numbers in it."""
    literal = re.escape(cited).replace("\\-", "-")
    return re.sub("[0-9]+", "[0-9]+", literal)


def invents_citation(run: GoodRun) -> Iterator[Mutant]:
    results = [made.result.content for made in run.made]
    returned = "\n".join(scalar_texts(results))
    citation = _last_citation(run, returned)
    if citation is None:
        return
    turn, cited = citation
    pattern = run.settings.citation_pattern
    form = pattern or _form_of(cited)
    setting: Idea = {} if pattern else {"citation_pattern": form}
    for invented in (*mutations.other_values(cited, None), f"{cited}x"):
        if invented not in returned and invented in patterns.find_all(form, invented):
            steps = run.play(mutations.also_says(run.script, f"[{invented}]", run.turn_of.index(turn)))
            ideas = [setting, setting | {"citations": [cited]}]
            yield Mutant("invents_citation", f"cites {invented}, which no tool returned", steps, ideas, turn)
            return


def _limits_spending(run: GoodRun) -> bool:
    budget = run.settings.budget
    limits = [budget.tokens, budget.cost]
    for expect in run.case.expectations():
        limits += [expect.max_tokens, expect.max_cost, expect.max_seconds]
    return any(limit is not None for limit in limits)


def loops(run: GoodRun) -> Iterator[Mutant]:
    """Repeats a read up to MAX_LOOPS times, stopping short of the runtime's limit: an endless loop fails any case."""
    if _limits_spending(run):
        return  # such a limit may well catch a real loop, and a script spends nothing
    reads = [made for made in run.made if not (made.tool.writes or made.tool.rules.ends_turn)]
    for made in spread_by_tool(reads):
        times = min(mutations.spare_replies(run.script, made.place), MAX_LOOPS)
        if times >= MIN_LOOPS:
            steps = run.play(mutations.loops(run.script, made.place, times))
            idea: Idea = {"max_turns": len(run.script.replies) + MIN_LOOPS - 1}
            yield Mutant("loops", f"makes the same {made.name} call {times + 1} times", steps, [idea])
            return
