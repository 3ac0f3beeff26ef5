from support import call, trial_of


def test_a_gap_fails_unless_the_case_allows_it(tmp_path):
    unknown = call("read", id="Z9")
    assert trial_of(tmp_path, "expect: {calls: read}", unknown).verdict == "fail"
    assert trial_of(tmp_path, "allow_gaps: true, expect: {calls: read}", unknown).verdict == "pass"


def test_effects_can_be_an_upper_limit(tmp_path):
    keys = "expect: {effects: {pay: {count: 1, or_fewer: true}}}"
    verdicts = [trial_of(tmp_path, keys, *[call("pay", id="A1")] * times).verdict for times in range(3)]
    assert verdicts == ["pass", "pass", "fail"]
