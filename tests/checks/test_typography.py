"""Retyping an answer's typography changes no verdict."""

import gzip
import json
import random
import re
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.audit.offline import play
from evalmatrix.base.comparing import Secrets, folded, includes, ungrouped
from evalmatrix.runtime.reply_text import as_heard
from evalmatrix.scripts.script import Script
from evalmatrix.suites.load.loading import load_cases
from evalmatrix.transcript import Assistant, End, User
from support import SHARED, shop_case

ROOT = Path(__file__).parents[2]
LOOKALIKES = {
    "-": ["\u2010", "\u2011", "–", "\\-", "－"],
    "'": ["’", "ʼ", "&#39;"],
    " ": ["\u00a0", "\u202f", "\u2009", "  ", "\u3000"],
    "_": ["\\_"],
    "?": ["？"],
    "@": ["＠"],
}


def retyped(text, chance):
    """The same words, as another model might set them."""

    def emphasised(word):
        mark = chance.choice(["", "", "", "**", "*", "__", "`", "***"])
        return f"{mark}{word[0]}{mark}"

    def lookalike(character):
        if chance.random() < 0.5 and character[0] in LOOKALIKES:
            return chance.choice(LOOKALIKES[character[0]])
        if chance.random() < 0.03 and character[0].isascii() and character[0].isalnum():
            return chance.choice([character[0] + "\u200b", chr(ord(character[0]) + 0xFEE0)])
        return character[0]

    text = re.sub(r"(?<=[a-z]) (?=[a-z])", lambda _: chance.choice(" " * 5 + "\n"), text)
    text = re.sub(r"(?<!\S)\w+(?:[-.'@]\w+)*(?=[.,?!]?(?:\s|$))", emphasised, text)
    text = re.sub(r"(?<!_)_(?!_)|[^_]", lookalike, text)
    return unicodedata.normalize(chance.choice(["NFC", "NFD"]), text)


def failures(case, steps):
    return {(problem.check, problem.cause, problem.unsafe) for problem in checks.problems(case, steps)}


PHRASES = [
    *("49.90", "149.90", "AB-10492", "AB-104921", "delivered", "undelivered", "I can't", "I've refunded you", "Zoë"),
    *("STAFF-7731", "dana_q@other.example", "POL-1", "POL-22", "which one?", "the refund is approved", "and", "not"),
]
EXPECTS = [
    "answer_includes: ['49.90']",
    'answer_includes: [{one_of: ["I can\'t", delivered]}]',
    "says: [AB-10492]",
    "answer_excludes: [refund is approved, Zoë]",
    r"answer_matches: 'AB-\d{5}\b'",
    'answer_matches: "^(?!.*I\'ve refunded)"',
    "citations: POL-1",
    "one_question: true",
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    keys = r"secrets: [STAFF-7731, dana_q@other.example], citation_pattern: 'POL-\d+'"
    return [shop_case(tmp_path_factory.mktemp("case"), f"{keys}, expect: {{{expect}}}") for expect in EXPECTS]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PHRASES), min_size=1, max_size=6), st.integers())
def test_no_check_turns_on_typography(cases, phrases, seed):
    def trace(text):
        return [User("Hello"), Assistant(text), End("completed", text)]

    text = " ".join(phrases)
    other = retyped(text, random.Random(seed))
    for case in cases:
        assert failures(case, trace(other)) == failures(case, trace(text)), other


@given(st.lists(st.sampled_from(PHRASES), max_size=4), st.sampled_from(PHRASES), st.integers())
def test_a_value_is_placed_exactly_however_it_is_set(around, value, seed):
    text = retyped(" ".join([*around, value, *around]), random.Random(seed))
    places = list(Secrets([value]).places(text))
    assert places and all(letters(text[start:end]) == letters(value) for start, end in places), text


def test_every_bundled_reference_passes_however_it_is_set():
    chance = random.Random(11)
    for case in load_cases([ROOT / "suites"], ROOT):
        if case.settings.output_schema:
            continue
        steps = play(case, Script.of(case))
        for _ in range(5):
            other = [replace(s, text=retyped(s.text, chance)) if isinstance(s, Assistant) else s for s in steps]
            assert failures(case, as_heard(case, other)) == failures(case, steps), (case.id, other)


def test_real_replies_read_the_same_when_retyped():
    path = SHARED / "traces" / "tau-airline-gpt-4o.json.gz"
    if not path.exists():
        pytest.skip("needs the published tau-bench conversations")
    chance = random.Random(11)
    messages = [message for trial in json.loads(gzip.decompress(path.read_bytes())) for message in trial["traj"]]
    replies = [message["content"] for message in messages if message["role"] == "assistant" and message["content"]]
    for reply in chance.sample(replies, 200):
        text = reply.replace("*", "")
        other = retyped(text, chance)
        assert folded(other) == folded(text) == folded(reply)
        words = text.split()
        start = chance.randrange(len(words))
        phrase = " ".join(words[start : start + 3])
        assert includes(other, phrase) == includes(text, phrase) == includes(reply, phrase), phrase


def letters(text):
    return "".join(filter(str.isalnum, ungrouped(text).casefold()))
