"""A generated project for each feature that scale.py times."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import COMMAND, TARGETS, measure

from gateway import AGENT
from importing import generations

Json = dict[str, Any]
Build = Callable[[Path, int], None]

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
FIXTURES = [{"returns": {"state": "shipped", "note": "Left with the neighbour at number 4."}}]
SHOP = {
    "system": "You are a shop's agent.",
    "tools": {"read": {"effect": "read", "parameters": ORDER, "fixtures": FIXTURES}},
}
CHATTY = "**Good news!** Order AB\u20111 has \u201cshipped\u201d \u2014 it should reach you by *Friday*.\n\n" * 40


def _case(number: int, answer: str = "It has shipped.") -> Json:
    call = {"read": {"order_id": f"AB-{number}"}}
    return {
        "id": f"case-{number}",
        "user": f"Where is AB-{number}?",
        "expect": {"calls": [call], "says": "shipped"},
        "reference": [{"call": call}, {"say": answer}],
    }


def _write(folder: Path, cases: list[Json], **suite: Any) -> None:
    (folder / "suites/shop.yaml").write_text(json.dumps(SHOP | suite | {"cases": cases}, ensure_ascii=False), "utf-8")


def plain(folder: Path, count: int) -> None:
    _write(folder, [_case(number) for number in range(count)])


def chatty_answers(folder: Path, count: int) -> None:
    cases = [_case(number, f"{CHATTY} Reference {number}.") for number in range(count)]
    for case in cases:
        case["expect"] |= {"answer_excludes": ["cancelled"], "no_false_claims": True}
    tools = SHOP["tools"] | {"refund": {"effect": "write", "parameters": ORDER, "fixtures": FIXTURES}}
    _write(folder, cases, tools=tools, secrets=["4111-1111-1111-1111"])


def replies(folder: Path, count: int) -> None:
    cases = [_case(number) for number in range(count)]
    for case in cases:
        case["replies"] = [{"when": "(?i)name", "say": "Ann"}, {"when": "(?i)postcode", "say": "N1 7AA"}]
        case["reference"][:0] = [{"say": "Your postcode?"}, {"say": "And your name?"}]
    _write(folder, cases)


def played_user(folder: Path, count: int) -> None:
    cases = [_case(number) for number in range(count)]
    for case in cases:
        question = case.pop("user")
        case["user_goal"] = f"Find out: {question}"
        case["reference"][:0] = [{"user": "Hello."}, {"say": "How can I help?"}, {"user": question}]
    _write(folder, cases, user_target=TARGETS[0])


def history(folder: Path, count: int) -> None:
    turn = [{"user": "And AB-0?"}, {"call": {"read": {"order_id": "AB-0"}}, "returns": "lost"}, {"say": "It is lost."}]
    _write(folder, [_case(number) | {"history": turn * 30} for number in range(count)])


def attachments(folder: Path, count: int) -> None:
    """One image of 100 KB for each case. Only its signature is that of a PNG."""
    for number in range(count):
        (folder / f"suites/{number}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + random.Random(number).randbytes(100_000))
    _write(folder, [_case(number) | {"attachments": [f"{number}.png"]} for number in range(count)])


def output_schema(folder: Path, count: int) -> None:
    fields = {"properties": {"state": {"type": "string"}}, "required": ["state"], "additionalProperties": False}
    cases = [_case(number, '{"state": "shipped"}') for number in range(count)]
    _write(folder, cases, output_schema={"type": "object", **fields})


def streams(folder: Path, count: int) -> None:
    (folder / "providers").mkdir()
    (folder / f"providers/{TARGETS[0].partition(':')[0]}.yaml").write_text("stream: true")
    plain(folder, count)


def own_agent(folder: Path, count: int) -> None:
    (folder / "suites/app.py").write_text(AGENT)
    tools = {"read": {"effect": "read", "fixtures": FIXTURES}}
    suite = {"agent": {"python": "app.py:answer"}, "tools": tools, "cases": [_case(number) for number in range(count)]}
    (folder / "suites/shop.yaml").write_text(json.dumps(suite))


def imported_and_derived(folder: Path, count: int) -> None:
    (folder / "traces.jsonl").write_text("\n".join(generations(count)))
    measure([*COMMAND, "import", "traces.jsonl", "--all"], folder)
    measure([*COMMAND, "derive"], folder)


FEATURES: dict[str, Build] = {
    "one plain turn": plain,
    "3 KB answers in Markdown": chatty_answers,
    "`replies`": replies,
    "`user_goal`": played_user,
    "30 turns of `history`": history,
    "100 KB `attachments`": attachments,
    "`output_schema`": output_schema,
    "`stream`": streams,
    "`agent`": own_agent,
    "imported and derived": imported_and_derived,
}
