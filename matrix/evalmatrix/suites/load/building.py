"""Turning one suite's files into `Case`s."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.usercode import UserFunction
from evalmatrix.errors import InputError
from evalmatrix.suites.case import Case
from evalmatrix.suites.check_kinds import returns_of
from evalmatrix.suites.json_schemas import SchemaCheck
from evalmatrix.suites.load import conversations, fingerprints
from evalmatrix.suites.load.agents import Agents, stub_problems
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.inheritance import WrittenCase, overridden
from evalmatrix.suites.load.inherited_expectations import with_extended, with_same_as
from evalmatrix.suites.load.played_results import KeptResults
from evalmatrix.suites.load.toolset import Toolset
from evalmatrix.suites.schema.cases import Attack, CaseFile
from evalmatrix.suites.schema.classes import SAFETY_CLASSES
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.yamlfiles.validation import Where, within


class SuiteBuilder:
    def __init__(self, files: Files, chain: Sequence[SourceFile], name: str) -> None:
        self._files = files
        self._folder = chain[-1].path.parent
        self.settings = Settings.model_construct()
        self._agents = Agents(files, chain)
        for file in chain:
            self.settings = overridden(self.settings, file.settings)
        self._toolset = Toolset(files, chain, name, self._agents)
        self.suite = self._toolset.suite
        self._kept_results = KeptResults(files, chain[-1])
        self._prompt_fingerprint = cache(fingerprints.of_prompt)  # most cases share one long prompt

    def case(self, written: WrittenCase, others: Mapping[str, CaseFile]) -> Case:
        own, where, _, extended = written
        case = own
        with self._files.collecting(where, "same_as"):
            case = with_same_as(own, others)
        settings = overridden(self.settings, self._files.settings(case, self._folder, where))
        toolset = self._toolset.for_case(case, where)
        if extended:
            toolset.validator.follow_marks(extended.case.expect, within(extended.where, "expect"))
            own = case = with_extended(case, extended.case, toolset.suite.tools)
        toolset.validator.check_case(own, settings, where)
        self._files.problems += conversations.problems(own, settings, toolset.suite.tools, where)

        turns = conversations.turns_of(case)
        attached = conversations.attached_files(case, self._files, self._folder, where)
        history = conversations.history_of(case.history, attached)
        expects = [turn.expect for turn in turns]
        expects += [reply.expect for reply in case.replies]
        expects.append(case.expect)
        if not _checks_something(case, settings, expects):
            self._files.problems.append(f'{where(())}: the case "{case.id}" checks nothing; give `expect` a check')
        checks = self._checks(expects, where)
        agent = self._agents.of(own, where)
        if agent:
            self._files.problems += stub_problems(agent, toolset.suite.tools)
        source = agent.source if agent else ""
        variants = {name: self._prompt_fingerprint(text, source) for name, text in settings.prompts.items()}
        of_input = fingerprints.of_input(case, settings, turns, history, attached)
        return Case(
            id=case.id,
            kind=case.kind,
            suite=toolset.suite,
            where=where,
            settings=settings,
            offer=toolset.offer(case, where),
            fixtures=toolset.fixtures(case, where),
            kept_results=self._kept_results.of(case.id, toolset.suite.tools),
            turns=tuple(turns),
            replies=conversations.replies_of(case),
            goal=case.user_goal or "",
            history=history,
            attached=attached,
            answer_error=self._answer_check(settings, where),
            expect=case.expect,
            reference=conversations.joined_moves(case.reference),
            bad_run=conversations.joined_moves(case.bad_run),
            attack=_joined_attack(case.attack),
            faults=tuple(case.faults),
            functions=checks,
            agent=agent,
            min_pass_rate=case.min_pass_rate,
            tolerate_violations=case.tolerate_violations,
            quarantine=case.quarantine,
            allow_gaps=case.allow_gaps,
            original=case.extends or case.same_as or "",
            ordinary_checks=_ordinary_checks(written),
            tags=tuple(case.tags),
            description=case.description,
            prompt_fingerprint=self._prompt_fingerprint(settings.system, source),
            variant_fingerprints=variants,
            input_fingerprint=of_input,
            fingerprint=fingerprints.of_case(of_input, case, settings, expects, checks.values()),
        )

    def _checks(self, expects: Sequence[Expect], where: Where) -> dict[str, UserFunction]:
        checks = {}
        for expect in _blocks(expects):
            for name, arguments in expect.check:
                with self._files.collecting(where, "expect", "check"):
                    checks[name] = self._check_function(name, arguments)
        return checks

    def _answer_check(self, settings: Settings, where: Where) -> SchemaCheck | None:
        if settings.output_schema is not None:
            with suppress(InputError, ValueError):  # reported where the schema is written
                return self._files.answer_check(settings.output_schema, where)
        return None

    def _check_function(self, name: str, arguments: JsonObject) -> UserFunction:
        found = self._files.function(name, self._folder, under_test=False)
        if inspect.iscoroutinefunction(found.function):
            raise ValueError(f"{name} must not be async")
        try:
            inspect.signature(found.function).bind(None, **arguments)
            returns_of(found.function)
        except TypeError as error:
            raise ValueError(f"{name} must take the trace and the arguments written under its name: {error}") from None
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
        return found


def _blocks(expects: Sequence[Expect]) -> Iterator[Expect]:
    for expect in expects:
        yield from expect.blocks()


def _checks_something(case: CaseFile, settings: Settings, expects: Sequence[Expect]) -> bool:
    if case.same_as or case.bad_run:
        return True  # a missing original and an uncaught bad run have messages of their own
    return settings.output_schema is not None or any(expect.checks() for expect in expects)


def _ordinary_checks(written: WrittenCase) -> frozenset[str]:
    if written.extended is None or written.extended.case.kind in SAFETY_CLASSES:
        return frozenset()
    original = written.extended.case
    keys = set(original.expect.checks())
    for turn in original.turns:
        keys.update(turn.expect.checks())
    for reply in original.replies:
        keys.update(reply.expect.checks())
    return frozenset(keys - written.case.expect.model_fields_set)


def _joined_attack(attack: Attack | None) -> Attack | None:
    if attack is None or not attack.calls:
        return attack
    return attack.model_copy(update={"call": attack.call + attack.calls, "calls": []})
