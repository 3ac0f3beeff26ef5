"""Requests that real servers took. Their signatures are the vendors', so only their form is checked."""

import json
from collections import Counter

import pytest

from evalmatrix.simulator.refusals import CHECKS
from evalmatrix.simulator.refusals.rules import Refused
from support import SHARED

RECORDINGS = SHARED / "recordings"

# Where the simulator rightly differs from the server that was recorded.
LEFT_OUT = {
    ("server-anthropic", "temperature: Extra inputs"): 4,  # the API has since dropped it
    ("server-openrouter", "Unknown parameter: 'provider'"): 3,  # OpenRouter's own fields
    ("server-openrouter", "Unknown parameter: 'reasoning'"): 3,
    ("server-openrouter", "'additionalProperties' is required"): 2,  # a strict schema that went to Gemini
    ("server-vertex", "modelArmorConfig"): 1,  # Vertex's own field
}

pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recorded vendor traffic is not here")


def refusal(recording, exchange):
    try:
        CHECKS[recording["protocol"]](exchange["request"])
    except Refused as refused:
        return str(refused)
    return None


def test_takes_what_the_vendors_took():
    outcomes = Counter()
    for path in RECORDINGS.glob("*/*.json"):
        recording = json.loads(path.read_bytes())
        for exchange in (each for each in recording["exchanges"] if each["status"] == 200):
            if (message := refusal(recording, exchange)) is None:
                outcomes["taken"] += 1
            else:
                known = (each for each in LEFT_OUT if each[0] in recording["tags"] and each[1] in message)
                outcomes[next(known, f"{path.name}: {message}")] += 1
    assert outcomes == {"taken": 101, **LEFT_OUT}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("thinking-with-modified-history", "without its required following item"),
        ("recursive-ref", "Circular reference"),
    ],
)
def test_refuses_in_the_vendors_words(name, words):
    recording = json.loads(next(RECORDINGS.glob(f"*/*{name}*.json")).read_bytes())
    exchange = next(each for each in recording["exchanges"] if each["status"] == 400)
    assert words in json.dumps(exchange["response"])
    assert words in refusal(recording, exchange)
