"""A first suite for a team's own agent, from one conversation with it through the gateway."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.loops import run_to_end
from evalmatrix.errors import InputError
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.run.job import Job
from evalmatrix.run.project import Project
from evalmatrix.run.recording import Recording
from evalmatrix.scripts.mutations import sample
from evalmatrix.store.records import Trial
from evalmatrix.transcript import Assistant, exchanges
from evalmatrix.yamlfiles.writing import to_yaml

SIMULATED = "sim-openai:careful"
_FUNCTION = re.compile(r"[^\s:]+:[\w.]+|.+\.py:[\w.]+")
_PROVIDERS = {"openai-responses": "openai", "openai-chat": "openai", "anthropic": "anthropic", "gemini": "google"}
_HANDOFFS = "transfer_to_*"
_TYPED_ANSWERS = "final_result*"
_STAND_IN_WORDS = "This reply stands in for a model's."
_STAND_IN_RESULT = {"replace_me": "with what this tool returns"}
_COMMENT = """\
yaml-language-server: $schema=../schemas/suite.json
Written by `evalmatrix init --agent`. To make it yours:
- Give each tool real `fixtures`, or remove them, mark it `effect: read` and run `evalmatrix record`.
- Mark each tool that changes something `effect: write`.
- Add to `expect` what must hold, such as answer_includes or forbidden, and add cases."""


@dataclass(frozen=True, slots=True)
class Wishes:
    """The options of `init --agent`. Paths count from the working folder."""

    agent: str
    interpreter: str | None
    http: str | None
    answer: str | None
    says: Sequence[str]
    target: str | None
    reads: Sequence[str]
    live: Sequence[str]


def suite_path(wishes: Wishes, root: Path) -> Path:
    """Named after the agent's file."""
    files = re.findall(r"([\w-]+)\.\w+", Path(wishes.agent.split()[-1]).name) if wishes.agent.strip() else []
    return root / "suites" / f"{files[0] if files else 'agent'}.yaml"


def _agent_block(wishes: Wishes, suite: Path) -> JsonObject:
    block: JsonObject = {}
    if _FUNCTION.fullmatch(wishes.agent):
        block["python"] = wishes.agent
        interpreter = wishes.interpreter or _own_environment()
        if interpreter:
            block["interpreter"] = interpreter
    elif wishes.agent.endswith(".py") and " " not in wishes.agent:
        raise InputError(f"--agent {wishes.agent}: add the function, as in {wishes.agent}:answer, or give a command")
    else:
        block["command"] = _words(wishes.agent)
    if wishes.http:
        block["http"] = {"path": wishes.http, "body": {"session": "$session", "message": "$user"}}
        if wishes.answer:
            block["http"]["answer"] = wishes.answer
    block["folder"] = Path(os.path.relpath(Path.cwd(), suite.parent)).as_posix()
    return block


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--agent: {error}; check the command's quotes") from None
    if not words:
        raise InputError("--agent is empty; give file.py:function, or a command")
    return words


def _own_environment() -> str | None:
    for name in (".venv/bin/python", "venv/bin/python"):
        if shutil.which(name):
            return name
    return None


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _reference(trial: Trial) -> list[JsonObject]:
    moves = []
    for step in trial.transcript:
        if not isinstance(step, Assistant) or step.aside or step.by_agent:
            continue
        calls = [{call.name: call.arguments} for call in step.calls if isinstance(call.arguments, dict)]
        move: JsonObject = {"call": calls} if calls else {}
        if step.text or not calls:
            move["say"] = step.text
        moves.append(move)
    return moves


class FirstSuite:
    """No real tool runs but those that `--read` and `--live` name, and the frameworks' own handoffs and answers."""

    def __init__(self, project: Project, wishes: Wishes, tell: Callable[[str], None]) -> None:
        self._project = project
        self._wishes = wishes
        self._tell = tell
        self.path = suite_path(wishes, project.root)
        self._agent = _agent_block(wishes, self.path)
        self._recording = Recording(project.redactor())
        self._expect: JsonObject = {"status": "completed"}
        self._reference: list[JsonObject] = [{"say": _STAND_IN_WORDS} for _ in wishes.says]

    def write(self) -> str:
        """Returns the real target that took part, if one did. Raises `InputError`."""
        first = self._play(SIMULATED)  # shows the agent's model and tools, and costs nothing
        if not first.turns:
            raise InputError(f"the agent cannot be tested yet: {first.problems[0].text}")
        target = self._real_target()
        if target and not self._record(target):
            target = ""
        if not target:
            self._answer_in_the_agents_form(failed=first.verdict == "error")
        check = self._play(SIMULATED)
        if check.problems:
            self._tell(f"The suite does not pass on the simulator yet: {check.problems[0].text}")
        return target

    def _real_target(self) -> str:
        """The one that was asked for, or else the agent's own model, if that vendor's key is set."""
        name = self._wishes.target
        if name is None:
            protocol, model = self._recording.models[0]
            name = f"{_PROVIDERS[protocol]}:{model}"
        try:
            targets = resolve_targets([name], self._project.root)
        except InputError:
            if self._wishes.target:
                raise
            return ""
        if targets[0].simulated or (missing_credentials(targets) and not self._wishes.target):
            return ""
        return name

    def _record(self, target: str) -> bool:
        self._tell(f"Recording one conversation on {target}.")
        trial = self._play(target)
        if trial.verdict == "error":
            problem = f"the conversation on {target} broke: {trial.problems[0].text}"
            if self._wishes.target:
                raise InputError(problem)
            self._tell(f"Going on with a stand-in, as {problem}")
            return False
        self._reference = _reference(trial)
        made = [each.call.name for each in exchanges(trial.transcript) if each.result.outcome == "executed"]
        if made:
            self._expect = {"calls": made}
        return True

    def _answer_in_the_agents_form(self, *, failed: bool) -> None:
        """An agent with a typed answer takes no plain text: the stand-in must call its answer tool."""
        for name, definition in self._definitions().items():
            is_named = failed and _matches(name, self._wishes.live) and not _matches(name, [_HANDOFFS])
            if is_named or _matches(name, [_TYPED_ANSWERS]):
                move = {"call": {name: sample(definition.get("parameters"), {})}}
                self._reference = [move for _ in self._wishes.says]
                return

    def _definitions(self) -> dict[str, JsonObject]:
        return self._recording.definitions(self.path.with_suffix(".recorded.yaml"))

    def _play(self, target: str) -> Trial:
        """One trial of the suite as it stands, which is not kept among the project's runs."""
        self._save()
        job = Job(self._project, [self.path], {"targets": [target], "trials": 1})
        try:
            run_to_end(job.execute(workshop=self._recording))
            assert job.run
            trial = next(job.run.trials(), None)
        finally:
            if job.run:
                shutil.rmtree(job.run.folder)
        if trial is None:
            raise InputError(f"{target} finished no conversation; check its provider file and key")
        list(self._recording.write())
        return trial

    def _save(self) -> None:
        names = list(self._definitions())
        live = list(self._wishes.live)
        for pattern in (_HANDOFFS, _TYPED_ANSWERS):
            if pattern not in live and any(fnmatchcase(name, pattern) for name in names):
                live.append(pattern)
        tools: dict[str, JsonObject] = {}
        for name in names:
            if _matches(name, self._wishes.reads):
                tools[name] = {"effect": "read"}
            elif not _matches(name, live):
                tools[name] = {"fixtures": [{"returns": _STAND_IN_RESULT}]}
        case = {
            "id": f"{self.path.stem}-first",
            "turns": list(self._wishes.says),
            "expect": self._expect,
            "reference": self._reference,
        }
        agent = self._agent | {"live": live} if live else self._agent
        replace_file(self.path, to_yaml({"agent": agent, "tools": tools, "cases": [case]}, _COMMENT))
