"""Tools from JSON, Python and MCP, and `record`."""

import json

import pytest

from evalmatrix.run.project import Project
from support import edit

SIM = ("-t", "sim-openai-chat:careful")
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
CASES = """
cases:
  - id: a
    user: Hi
    expect: {calls: [read]}
    reference: [{call: [{read: {id: A1}}, {read: {id: gone}}]}, {call: {read: {id: A1}}}, {say: Done.}]
"""
PYTHON = '''
import time
from pathlib import Path
from typing import Literal

seen = []

def read(id: str, depth: Literal[1, 2] = 1) -> dict:
    """Read an order."""
    seen.append(id)
    with Path("calls.log").open("a") as log:
        print(id, file=log)
    return {"A1": {"state": "shipped", "call": len(seen)}}[id]

async def pay(amount: float, state: dict) -> str:
    Path("paid").touch()
    state["paid"] = amount
    return "ok"

def hang() -> None:
    time.sleep(30)
'''
MCP = '''
from pathlib import Path
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read(id: str) -> dict[str, str]:
    """Read an order."""
    return {"A1": {"state": "shipped"}}[id]

@server.tool()
def pay(amount: float) -> str:
    Path("paid").touch()
    return "ok"

server.run()
'''


def traces(em):
    return [
        (trial["calls"], [step.get("content") for step in trial["transcript"]], trial["verdict"])
        for trial in em.export()
    ]


@pytest.mark.parametrize(
    "definitions",
    [
        [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}],
        {"tools": [{"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA}]},
        [{"name": "read", "description": "Reads.", "input_schema": SCHEMA}],
        [
            {
                "function_declarations": [
                    {
                        "name": "read",
                        "description": "Reads.",
                        "parameters": {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}},
                    }
                ]
            }
        ],
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "read", "description": "Reads.", "inputSchema": SCHEMA}]}},
    ],
)
def test_any_vendors_definitions_give_the_same_tool(em, definitions):
    em.write("suites/tools.json", json.dumps(definitions))
    em.write("suites/a.yaml", "tools_from: tools.json\ntools: {read: {fixtures: {returns: 1}}}" + CASES)
    [spec] = Project(em.root).cases()[0].offer.specs
    assert (spec.name, spec.description, spec.parameters) == ("read", "Reads.", SCHEMA)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def read(id): ...", "id has no type annotation"),
        ("def read(*ids: str): ...", "by name"),
        ("def read(", "SyntaxError"),
        ("import nope", "shop.py:1"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(em, source, message):
    em.write("suites/shop.py", source)
    em.write("suites/a.yaml", "tools_from: {python: shop.py}" + CASES)
    assert message in em("validate", exits=2).stderr


def test_real_tools_do_not_run_unless_the_suite_says_so(em):
    em.write("suites/shop.py", PYTHON)
    em.write("suites/a.yaml", "tools_from: {python: shop.py}" + CASES)
    assert "gap in the suite" in em("run", *SIM, "--trials", 1, exits=1).stdout
    assert "read was not run" in em("record", *SIM, exits=3).stderr
    assert not (em.root / "calls.log").exists()


def test_live_functions_get_fresh_state_each_trial_and_a_timeout(em):
    em.write("suites/shop.py", PYTHON)
    suite = em.write("suites/a.yaml", "tools_from: {python: shop.py, live: true}\ntimeouts: {tool: 0.5}" + CASES)
    edit(suite, "{say: Done.}", "{call: [{pay: {amount: 5}}, hang]}, {say: Done.}")
    edit(suite, "calls: [read]", "state: {paid: 5}")
    em("run", *SIM, "--trials", 2, exits=0)
    first, second = traces(em)
    assert first == second
    assert [each["outcome"] for each in first[0]] == ["executed", "failed", "executed", "executed", "failed"]
    assert {"state": "shipped", "call": 3} in first[1]
    parameters = Project(em.root).cases()[0].offer.tools["pay"].spec.parameters
    assert (parameters["properties"], parameters["required"]) == ({"amount": {"type": "number"}}, ["amount"])


def test_recorded_answers_are_replayed_kept_when_edited_and_named_when_missed(em):
    em.write("suites/shop.py", PYTHON)
    suite = em.write(
        "suites/a.yaml", "tools_from: {python: shop.py, live: true}\ntools: {read: {effect: read}}" + CASES
    )
    edit(suite, "{say: Done.}", "{call: {pay: {amount: 5}}}, {say: Done.}")
    assert "2 new fixtures" in em("record", *SIM, exits=3).stdout
    assert (em.root / "calls.log").read_text().split() == ["A1", "gone"]
    assert not (em.root / "paid").exists()
    edit(suite, ", live: true", "")
    edit(suite, "{call: {pay: {amount: 5}}}", "{call: {read: {depth: 1, id: A1}}}")
    edit(em.root / "suites/a.recorded.yaml", "shipped", "lost")
    em("record", *SIM, exits=0)
    em("run", *SIM, "--trials", 1, exits=0)
    assert {"state": "lost", "call": 1} in traces(em)[0][1]
    assert (em.root / "calls.log").read_text().split() == ["A1", "gone"]
    edit(suite, "depth: 1", "depth: 2")
    em("run", *SIM, "--trials", 1, exits=1)
    [problem] = em.export()[0]["problems"]
    assert "a.recorded.yaml" in problem
    assert "depth is 2 here and missing there" in problem


def test_a_recording_from_an_mcp_server_gives_the_same_traces_once_the_server_is_gone(em):
    pytest.importorskip("mcp")
    program = em.write("suites/server.py", MCP)
    pays = "  - {id: b, user: Pay, expect: {calls: pay}, reference: [{call: {pay: {amount: 1}}}, {say: Paid.}]}\n"
    em.write("suites/a.yaml", "tools_from: {mcp: [python, server.py]}" + CASES + pays)
    assert "run `evalmatrix record`" in em("validate", exits=2).stderr
    assert "pay was not run" in em("record", *SIM, exits=3).stderr
    recorded = traces(em)
    assert {"state": "shipped"} in recorded[0][1]
    assert not (em.root / "suites/paid").exists()
    program.unlink()
    em("run", *SIM, "--trials", 1, exits=1)
    assert traces(em) == recorded
    assert "did not start" in em("record", *SIM, exits=2).stderr


HOLDS_A_DATABASE = """
import time
from dataclasses import dataclass
from typing import Optional

import census_of_worlds

class Database:
    pass

DATA = Database()
census_of_worlds.alive.add(DATA)
until = time.thread_time() + 0.03
while time.thread_time() < until:
    pass

@dataclass
class Note:
    text: str

def read(id: str, note: Optional[Note] = None) -> int:
    return len(census_of_worlds.alive)
"""


def test_the_worlds_of_finished_trials_are_freed(em):
    em.write("suites/census_of_worlds.py", "import weakref\nalive = weakref.WeakSet()")
    em.write("suites/shop.py", HOLDS_A_DATABASE)
    em.write("suites/a.yaml", "tools_from: {python: shop.py, live: true}" + CASES)
    em.write("providers/sim-openai-chat.yaml", "concurrency: 1")
    em("run", *SIM, "--trials", 24, exits=0)
    assert max(contents[2] for _, contents, _ in traces(em)) <= 12
