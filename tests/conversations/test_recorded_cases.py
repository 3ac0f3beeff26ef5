"""Real vendor conversations with schemas, images and PDFs, each written as a case and run against its own replies."""

import json

import pytest

from evalmatrix.wire import FORMATS
from support import SHARED, edit

WANTED = ("native-output", "binary-content", "local-images", "with-schema")
PATHS = [path for path in sorted(SHARED.glob("recordings-more/*/*.json")) if any(each in path.name for each in WANTED)]
# What each recording's own client chose, which no key of a case stands for.
UNRELATED = {
    "model",
    "stream",
    "n",
    "store",
    "include",
    "instructions",
    "toolchoice",
    "maxtokens",
    "responsemodalities",
}

pytestmark = pytest.mark.skipif(not PATHS, reason="needs the shared recordings")


def fields(value, path=()):
    """Each value with its path. Gemini takes a key in either spelling, and the order of parts is free."""
    if isinstance(value, list):
        for item in value:
            yield from fields(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = key.replace("_", "").lower()
            if name not in UNRELATED:
                yield from fields(item, (*path, name))
    else:
        yield path, value


def is_incidental(path, value):
    """A schema's label, a default written out, or a part of plain text, which may be sent as a string."""
    return (
        path[-2:] in (("jsonschema", "name"), ("format", "name")) or value in ("", False, "text") or path[-1] == "text"
    )


def write_case(em, request):
    case = {"id": "a", "user": request.messages[0].text, "expect": {"max_turns": 2}, "attachments": [], "tools": {}}
    for attachment in request.messages[0].attachments:
        name = attachment.name or "picture"
        (em.root / name).write_bytes(attachment.data)
        case["attachments"].append(name)
    for tool in request.tools:
        case["tools"][tool.name] = {"parameters": tool.parameters, "strict": tool.strict, "fixtures": {"returns": "x"}}
    if request.output_schema:
        case["output_schema"] = request.output_schema
        case["strict_output"] = not request.controls.loose_schema
    em.write("suites/a.json", json.dumps({"cases": [case]}))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}-{path.stem[:40]}")
def test_our_request_has_the_recorded_fields_and_the_replies_pass(em, server, path):
    recording = json.loads(path.read_text(encoding="utf-8"))
    protocol, exchanges = recording["protocol"], recording["exchanges"]
    theirs = exchanges[0]["request"]
    write_case(em, FORMATS[protocol].read_request(theirs).request)
    edit(em.root / "providers/local.yaml", "openai-chat", protocol)
    if not protocol.startswith("openai"):
        edit(em.root / "providers/local.yaml", "/v1", "")
    responses = iter(exchanges)
    server.policy = lambda body: (200, next(responses)["response"])

    em("run", "-t", "local:m", "--trials", 1, exits=0)

    missing = set(fields(theirs)) - set(fields(server.requests[0]))
    assert [each for each in missing if not is_incidental(*each)] == []
    assert len(server.requests) == len(exchanges)
    assert em.export()[0]["answer"][:20] in json.dumps(exchanges[-1]["response"]).replace("\\n", "\n").replace(
        '\\"', '"'
    )
