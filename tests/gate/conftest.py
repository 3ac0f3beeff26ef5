import pytest

from builders import TARGET, save, stored_run, summarize


@pytest.fixture
def gate(tmp_path):
    """The default target's summary for a run of `now`, with `before` saved as the baseline."""

    def judge(now, before=None, *, policy=None, saved=None, **fields):
        if before:
            save(stored_run(tmp_path, before, **saved or {}), tmp_path)
        summary = summarize(stored_run(tmp_path, now, **fields), tmp_path, fields.get("against"), **policy or {})
        assert summary.verdict == summary.targets[TARGET].verdict
        return summary.targets[TARGET]

    return judge
