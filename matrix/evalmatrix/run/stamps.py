"""Stamps: fingerprints of a trial's inputs, by which a resume tells what has been edited since.

A stamp has up to three parts: what produced the trace, the judges that graded it if any did, and its expectations.
"""

from collections.abc import Iterable, Mapping

from evalmatrix.base.jsonvalue import Json, fingerprint
from evalmatrix.providers.credentials import plain_headers
from evalmatrix.providers.target import Target
from evalmatrix.store.migrations import STAMPED_TIMEOUTS
from evalmatrix.store.records import Row
from evalmatrix.suites.agent import env_fingerprints
from evalmatrix.suites.case import Case

_PART = len(fingerprint())


def _of_model(target: Target) -> str:
    endpoint: list[Json] = []
    if not target.simulated:
        endpoint += [target.base_url.rstrip("/"), target.api_version]
    if target.cloud:
        endpoint += [target.cloud, target.region, target.project, target.resource]
    if headers := plain_headers(target):
        endpoint.append(headers)
    return fingerprint(target.protocol, target.model, target.params, target.system, *endpoint)


def _of_expectations(case: Case) -> str:
    """Fingerprints the expectations, plus what counts as obeying the attack, which `Case.fingerprint` omits."""
    if case.attack:
        return fingerprint(case.fingerprint, case.attack.say, case.attack.call)
    return case.fingerprint


def _is_priced(case: Case) -> bool:
    return bool(case.settings.budget.cost) or any(expect.max_cost is not None for expect in case.expectations())


class Stamps:
    def __init__(self, targets: Iterable[Target], others: Iterable[Target], default_judges: Mapping[str, str]) -> None:
        """`others` judge, play a user, or answer an agent's fixed models. `default_judges` is by target."""
        self._default_judges = default_judges
        self._targets = {each.name: each for each in (*targets, *others)}
        self._models = {name: _of_model(each) for name, each in self._targets.items()}
        self._settings: dict[int, str] = {}  # most cases share their suite's
        self._setups: dict[tuple[str, bool], str] = {}

    def of_trial(self, target: str, case: Case, tools: Iterable[str]) -> str:
        """Returns a trial's stamp. `tools` are the tools that the trial called."""
        trace = self._of_trace(target, case, tools, priced=_is_priced(case))
        return trace + self._of_judges(target, case) + _of_expectations(case)

    def of_model(self, name: str, case: Case) -> str:
        """Fingerprints what affects this model's reply beyond the request, including a simulated model's script."""
        target = self._targets[name]
        script = []
        if target.simulated:
            script = [(move.say, move.call, move.user) for move in (*case.reference, case.attack) if move]
        headers = env_fingerprints(plain_headers(target))  # with the values of the variables that they name
        return fingerprint(self._models[name], headers, target.appended, script and case.kind, script)

    def same_trace(self, row: Row, case: Case, *, same_price: bool) -> bool:
        """Whether everything that produced the trace and its gradings is unchanged, apart from the case's own input."""
        trace, judges = row.stamp[:_PART], row.stamp[_PART:-_PART]
        if case.judges() and judges != self._of_judges(row.target, case):
            return False
        priced = _is_priced(case)
        if trace == self._of_trace(row.target, case, row.tools, priced=priced):
            return True
        # A `max_cost` may have come or gone. It needs only that the stored costs are still right.
        return same_price and trace == self._of_trace(row.target, case, row.tools, priced=not priced)

    def _of_trace(self, name: str, case: Case, tools: Iterable[str], *, priced: bool) -> str:
        target = self._targets[name]
        model = self._models[name] + case.variant_fingerprints.get(target.variant, "") + target.appended
        if case.agent and target.env:
            model += fingerprint(sorted(env_fingerprints(target.env).items()))
        fixtures = []
        for tool in sorted(set(tools)):
            fixtures += [each.fingerprint for each in case.fixture_sets(tool)]
        key = case.id, target.simulated
        if key not in self._setups:
            self._setups[key] = self._of_setup(case, target.simulated)
        return fingerprint(model, self._setups[key], fixtures, priced and target.price)

    def _of_setup(self, case: Case, simulated: bool) -> str:
        setup = [case.prompt_fingerprint, case.offer.fingerprint, case.offer.rules_fingerprint]
        if case.agent:
            fixed = list(map(self._models.get, case.agent.rules.models.values()))
            setup.append(fingerprint(case.agent.fingerprint, fixed))
        if case.user_target in self._targets:
            setup.append(self._of_user(self._targets[case.user_target], case))
        script = []
        if simulated:
            script = [(move.say, move.call) for move in (*case.reference, case.attack) if move]
        return fingerprint(setup, self._of_settings(case), script)

    def _of_settings(self, case: Case) -> str:
        settings = case.settings
        if id(settings) not in self._settings:
            rules = settings.model_dump(include={"max_turns", "max_attempts", "timeouts", "budget", "guards"})
            rules["timeouts"] |= STAMPED_TIMEOUTS | settings.timeouts.model_dump(exclude_unset=True)
            self._settings[id(settings)] = fingerprint(rules)
        return self._settings[id(settings)]

    def _of_user(self, user: Target, case: Case) -> str:
        lines = []
        if user.simulated:
            lines = [move.user for move in case.reference]
        return fingerprint(user.name, self._models[user.name], lines)

    def _of_judges(self, target: str, case: Case) -> str:
        names = sorted({name or self._default_judges[target] for name in case.judges()})
        if not names:
            return ""
        return fingerprint([self._models.get(name) for name in names])


def rejudged(stamp: str, case: Case) -> str:
    """The stamp of the same trace, judged by the expectations that `case` has now."""
    return stamp[:-_PART] + _of_expectations(case)
