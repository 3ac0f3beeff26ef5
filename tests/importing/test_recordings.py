"""The importer and the adapters read real vendors' conversations alike."""

import json

import pytest

from evalmatrix.errors import ProviderError
from evalmatrix.importing.reading import read_log
from evalmatrix.transcript import Assistant
from evalmatrix.wire import FORMATS
from support import SHARED

RECORDINGS = sorted(SHARED.glob("recordings*/*/*.json"))


def calls_in(messages):
    return [(call.name, call.arguments) for each in messages if isinstance(each, Assistant) for call in each.calls]


@pytest.mark.skipif(not RECORDINGS, reason="needs the recordings in ../shared")
def test_every_recorded_exchange_imports_with_the_calls_that_the_adapter_reads():
    compared = 0
    for path in RECORDINGS:
        recording = json.loads(path.read_text(encoding="utf-8"))
        wire = FORMATS[recording["protocol"]]
        for exchange in [] if recording["stream"] else recording["exchanges"]:
            try:
                reply = wire.read_reply(exchange["response"])
            except ProviderError:
                continue
            request = wire.read_request(exchange["request"]).request
            log = read_log({"request": exchange["request"], "response": exchange["response"]})
            assert calls_in(log.messages) == calls_in([*request.messages, reply]), path
            assert (log.system, list(log.tools)) == (request.system, [tool.name for tool in request.tools]), path
            compared += 1
    assert compared > 100
