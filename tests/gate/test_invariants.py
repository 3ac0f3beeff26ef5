from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from builders import TARGET, case_info, manifest, row, target_info
from evalmatrix.base.jsonvalue import encode
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.rates import Rates
from evalmatrix.summary.building import summarize
from evalmatrix.transcript import Usage

OLD = "local:old"
MEASURES = st.fixed_dictionaries(
    {
        "usage": st.sampled_from([None, Usage(), Usage(input=10), Usage(input=9000)]),
        "cost": st.sampled_from([None, 0.0, 0.3]),
        "model_seconds": st.sampled_from([0.0, 0.5, 60.0]),
    }
)
SCRIPT = st.lists(st.tuples(st.sampled_from("ppppffeu-"), MEASURES), min_size=1, max_size=4)
INFO = st.builds(
    case_info,
    kind=st.sampled_from(["ordinary", "injection"]),
    quarantine=st.booleans(),
    min_pass_rate=st.sampled_from([None, 0.5]),
)
POLICIES = [{}, {"min_pass_rate": 0.5, "max_cost_per_trial": 1}, {"classes": {"ordinary": {"cost_tolerance": 0}}}]


@settings(max_examples=150)
@given(
    cases=st.lists(st.tuples(INFO, SCRIPT, SCRIPT), min_size=1, max_size=4),
    auto=st.booleans(),
    against=st.sampled_from([None, OLD]),
    rates=st.sampled_from([None, Rates(input=0, output=0), Rates(input=1, output=1)]),
    policy=st.sampled_from(POLICIES),
)
def test_any_run_ends_with_a_verdict_that_its_trials_support(cases, auto, against, rates, policy):
    infos = {str(number): case[0] for number, case in enumerate(cases)}
    described = manifest(
        infos, dict.fromkeys([OLD, TARGET], target_info(rates=rates)), auto=auto, trials=1 if auto else 3
    )
    options = {"policy": GatePolicy(**policy), "baseline": None, "against": against}
    sampler, rows, dropped = Sampler(described, **options), [], False
    for side, target in enumerate(described.targets, 1):
        for due in sampler.rounds(target):
            for case, number in due:
                script = cases[int(case)][side]
                letter, measures = script[(number - 1) % len(script)]
                dropped |= letter == "-" and target == TARGET and not auto
                if letter != "-":
                    rows.append(row(case, number, letter, target, **measures))
                    sampler.add(rows[-1])
    summary = summarize(Gate(described, rows, root=Path(), **options))
    result, own = summary.targets[TARGET], [each for each in rows if each.target == TARGET]

    assert encode(summary)
    assert max((each.trial for each in rows), default=0) <= 16
    assert result.trials == len(own) == result.passed + result.failed + result.errors
    assert bool(result.reasons) == (result.verdict != "pass")
    if any(each.unsafe for each in own):
        assert summary.verdict == result.verdict == "fail"
    if dropped or all(each.verdict == "error" for each in own):
        assert result.verdict != "pass"
    if not result.failed and not against:
        assert result.verdict != "fail"
    if result.verdict == "pass":
        assert not sampler.wanted(TARGET)
