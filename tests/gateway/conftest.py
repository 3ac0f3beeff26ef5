import shutil
import textwrap
from pathlib import Path

import pytest

from support import as_judge, call, chat_reply

AGENTS = Path(__file__).parent / "agents"
TOOLS = """\
tools:
  read: {effect: read, fixtures: [{when: {id: A1}, returns: {state: shipped}}]}
  pay: {effect: write, fixtures: [{when: {id: A1}, returns: {paid: true}}]}
"""
FUNCTION = "python: app.py:answer"


class Desk:
    """A project whose suite tests an agent, with `kit` for it to import."""

    def __init__(self, em):
        self.em = em
        shutil.copytree(AGENTS, em.root / "suites", ignore=shutil.ignore_patterns("__pycache__"))

    def write(self, *cases, source="", agent=FUNCTION, head="", tools=TOOLS):
        """Each case is its keys, in YAML's one-line form. Without `source`, the agent is the kit's own."""
        self.em.write("suites/app.py", f"from kit import *\n{textwrap.dedent(source)}")
        rows = "".join(f"  - {{id: c{number}, {keys}}}\n" for number, keys in enumerate(cases))
        return self.em.write("suites/desk.yaml", f"agent: {{{agent}}}\n{head}\n{tools}cases:\n{rows}")

    def run(self, *options, exits, target="local:m", trials=1):
        """The exported trials."""
        self.result = self.em("run", "-t", target, "--trials", trials, *options, exits=exits)
        return self.em.export()

    def ran(self):
        """What the agent noted, such as its real tools."""
        log = self.em.root / "suites/ran.log"
        return log.read_text().splitlines() if log.exists() else []

    def stored(self):
        from evalmatrix.run.project import Project

        run = Project.around().store.open("latest")
        return [trial for target, case in run.manifest.cells() for trial in run.trials(target, case)]


@pytest.fixture
def desk(em):
    return Desk(em)


@pytest.fixture
def model(server):
    """Scripts `local:m`: the nth reply follows n earlier ones. Each is text, a call, a list of calls or a whole reply."""

    def script(*replies):
        def policy(body):
            reply = replies[min(len(replies) - 1, sum(each["role"] == "assistant" for each in body["messages"]))]
            if isinstance(reply, str):
                return chat_reply(reply)
            if isinstance(reply, tuple):
                return reply
            return chat_reply(calls=reply if isinstance(reply, list) else [reply])

        server.policy = lambda body: as_judge(body) or policy(body)
        return server

    script(call("read", id="A1"), "It has shipped.")
    script.server = server
    return script
