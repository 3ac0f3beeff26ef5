import pytest


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("evalmatrix.providers.retries.FIRST_BACKOFF", 0.001)
    monkeypatch.setattr("evalmatrix.providers.health.OUTAGE", 0)
