"""Stamps: fingerprints of all that shaped a trial, by which a resume tells what was edited since."""

from collections.abc import Iterable

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.providers.target import Target
from evalmatrix.suites.case import Case


class Stamps:
    def __init__(self, targets: Iterable[Target], others: Iterable[Target] = ()) -> None:
        """`others` play a user, or answer an agent's fixed models."""
        self._others = {each.name: each for each in others}
        self._targets = {
            each.name: (each, fingerprint(each.protocol, each.model, each.params, each.system)) for each in targets
        }
        self._settings: dict[int, str] = {}  # most cases share their suite's
        self._cases: dict[tuple[str, bool], str] = {}

    def of_case(self, case: Case, simulated: bool) -> str:
        if (stamp := self._cases.get((case.id, simulated))) is None:
            if id(case.settings) not in self._settings:
                rules = case.settings.model_dump(include={"max_turns", "max_attempts", "timeouts", "budget", "guards"})
                if "model" not in case.settings.timeouts.model_fields_set:
                    rules["timeouts"]["model"] = 120  # as stored runs have it, so that they can be resumed
                self._settings[id(case.settings)] = fingerprint(rules)
            script = [(move.say, move.call) for move in (*case.reference, case.attack) if move and simulated]
            setup = [case.prompt_fingerprint, case.offer.fingerprint, case.offer.rules_fingerprint]
            if case.agent:
                fixed = [self._others[name] for name in case.agent.rules.models.values() if name in self._others]
                setup.append(fingerprint(case.agent.fingerprint, [(each.model, each.params) for each in fixed]))
            if case.user_target in self._others:
                setup.append(_of_user(self._others[case.user_target], case))
            stamp = self._cases[case.id, simulated] = fingerprint(setup, self._settings[id(case.settings)], script)
        return stamp

    def of_trial(self, target: str, case: Case, tools: Iterable[str]) -> str:
        """Only the fixtures of the tools that the trial called count. The case's own fingerprint comes last."""
        its, model = self._targets[target]
        if its.variant in case.variant_fingerprints:
            model += case.variant_fingerprints[its.variant]
        priced = case.settings.budget.cost or any(expect.max_cost is not None for expect in case.expectations())
        fixtures = [each.fingerprint for tool in sorted(set(tools)) for each in case.fixture_sets(tool)]
        return fingerprint(model, self.of_case(case, its.simulated), fixtures, priced and its.price) + case.fingerprint


def _of_user(user: Target, case: Case) -> str:
    lines = [move.user for move in case.reference if user.simulated]
    return fingerprint(user.name, user.protocol, user.model, user.params, lines)


def rejudged(stamp: str, case: Case) -> str:
    """The stamp of the same trace, judged by the expectations that `case` has now."""
    return stamp[: -len(case.fingerprint)] + case.fingerprint
