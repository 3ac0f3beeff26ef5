"""A first suite for a team's own agent, from one conversation with it through the gateway."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from evalmatrix.base.event_loop import run_to_end
from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.importing.effects import ask_which_write, guess_effect
from evalmatrix.importing.outcomes import GO_AHEAD, DraftTool, ExpectedOutcome
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.run.job import Job
from evalmatrix.run.project import Project
from evalmatrix.run.recording import Recording
from evalmatrix.runtime.state import OK
from evalmatrix.scripts.mutations import sample
from evalmatrix.store.records import Trial
from evalmatrix.suites.drafting import LoggedCall, LoggedReply, LoggedTurn, move_of
from evalmatrix.transcript import Assistant, User, exchanges
from evalmatrix.yamlfiles.writing import to_yaml

SIMULATED = "sim-openai:careful"
_FUNCTION = re.compile(r"[^\s:]+:[\w.]+|.+\.py:[\w.]+")
_PROVIDERS = {"openai-responses": "openai", "openai-chat": "openai", "anthropic": "anthropic", "gemini": "google"}
# How frameworks name handoffs and typed answers. It is used only for a hint: a bank has a transfer_to_account too.
_LIKELY_LIVE = ("transfer_*", "handoff*", "final_*", "ask_*", "*_agent")
_STAND_IN_WORDS = "This reply stands in for a model's."
_COMMENT = """\
yaml-language-server: $schema=../schemas/suite.json
Written by `evalmatrix init --agent`. To make it yours:
- Check each tool's `guessed_effect`: write if it changes something, else read.
- A handoff, a sub-agent or a typed answer must reach the agent: remove any fixtures and list it in `agent.live`.
- Add cases from traces with `evalmatrix import FILE --include` this file, or write them here."""


@dataclass(frozen=True, slots=True)
class InitOptions:
    """The options of `init --agent`. Paths are relative to the working directory."""

    agent: str
    interpreter: str | None
    http: str | None
    answer: str | None
    says: Sequence[str]
    target: str | None
    reads: Sequence[str]
    live: Sequence[str]


def suite_path(options: InitOptions, root: Path) -> Path:
    """Returns the suite's path, named after the agent's file."""
    files = re.findall(r"([\w-]+)\.\w+", Path(options.agent.split()[-1]).name) if options.agent.strip() else []
    return root / "suites" / f"{files[0] if files else 'agent'}.yaml"


def _agent_block(options: InitOptions, suite: Path) -> JsonObject:
    block: JsonObject = {}
    if _FUNCTION.fullmatch(options.agent):
        block["python"] = options.agent
        interpreter = options.interpreter or _own_environment()
        if interpreter:
            block["interpreter"] = interpreter
    elif options.agent.endswith(".py") and " " not in options.agent:
        raise InputError(f"--agent {options.agent}: add the function, as in {options.agent}:answer, or give a command")
    else:
        block["command"] = _words(options.agent)
    if options.http:
        block["http"] = {"path": options.http, "body": {"session": "$session", "message": "$user"}}
        if options.answer:
            block["http"]["answer"] = options.answer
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


def _turns_of(trial: Trial) -> list[LoggedTurn]:
    results = {id(each.call): each.result for each in exchanges(trial.transcript)}
    turns = []
    for step in trial.transcript:
        if isinstance(step, User):
            turns.append(LoggedTurn(step.text))
        if not isinstance(step, Assistant) or step.aside or step.by_agent:
            continue
        calls = []
        for call in step.calls:
            if isinstance(call.arguments, dict) and id(call) in results:
                calls.append(LoggedCall(call.name, call.arguments, results[id(call)]))
        turns[-1].replies.append(LoggedReply(step.text, calls, by_subagent=step.under is not None))
    return [turn for turn in turns if turn.replies]


class FirstSuite:
    """Writes an agent's first suite. No real tool runs except those that `--read` and `--live` name."""

    def __init__(self, project: Project, options: InitOptions, tell: Callable[[str], None]) -> None:
        self._project = project
        self._options = options
        self._tell = tell
        self.path = suite_path(options, project.root)
        self._agent = _agent_block(options, self.path)
        self._recording = Recording(project.redactor())
        self._answer_tool = ""  # the tool that carries the agent's typed answer
        self._expect: JsonObject = {"status": "completed"}
        self._reference: list[JsonObject] = [{"say": _STAND_IN_WORDS} for _ in options.says]

    def write(self) -> str:
        """Writes the suite, and returns the real target that took part, if any. Raises `InputError`."""
        first = self._play(SIMULATED)  # shows the agent's model and tools, and costs nothing
        if not first.turns:
            raise InputError(f"the agent cannot be tested yet: {first.problems[0].text}")
        if first.status == "crashed":
            self._answer_by_a_tool(first)
        target = self._real_target()
        if target and not self._record(target):
            target = ""
        check = self._play(SIMULATED)
        if check.problems:
            self._tell(f"The suite does not pass on the simulator yet: {check.problems[0].text}")
        guesses = {name: tool.effect for name, tool in self._tools().items() if tool.is_guess}
        if guesses:
            self._tell("\n".join(ask_which_write(guesses)))
        self._tell_what_may_need_to_run()
        return target

    def _real_target(self) -> str:
        """Returns the target that was asked for, or else the agent's own model if that vendor's key is set.

        Returns an empty string if there is neither, or if the target is simulated.
        """
        name = self._options.target
        if name is None:
            protocol, model = self._recording.models[0]
            name = f"{_PROVIDERS[protocol]}:{model}"
        try:
            targets = resolve_targets([name], self._project.root)
        except InputError:
            if self._options.target:
                raise
            return ""
        if targets[0].simulated or (missing_credentials(targets) and not self._options.target):
            return ""
        return name

    def _record(self, target: str) -> bool:
        self._tell(f"Recording one conversation on {target}.")
        trial = self._play(target)
        if trial.verdict == "error" or trial.status == "crashed":
            problem = f"the conversation on {target} broke: {trial.problems[0].text}"
            if self._options.target:
                raise InputError(problem)
            self._tell(f"Going on with a stand-in, as {problem}")
            return False
        turns = _turns_of(trial)
        self._reference = [move_of(reply) for turn in turns for reply in turn.replies]
        self._expect = ExpectedOutcome("", [], turns, self._tools()).expect()
        return True

    def _answer_by_a_tool(self, broken: Trial) -> None:
        """Retries an agent that crashed on plain text, answering through its typed-answer tool if `--live` names it.

        That tool is one that the agent requires, or else the last one offered. Raises `InputError` if the agent
        requires a tool and this does not help.
        """
        definitions = self._definitions()
        required = [name for name in self._recording.required if name in definitions]
        live = [name for name in required or list(definitions)[-1:] if _matches(name, self._options.live)]
        plain_text = self._reference
        if live:
            self._answer_tool = live[-1]
            arguments = sample(definitions[self._answer_tool].get("parameters"), {})
            self._reference = [{"call": {self._answer_tool: arguments}} for _ in self._options.says]
            if not self._play(SIMULATED).problems or required[-1:] == live[-1:]:
                return
        self._answer_tool, self._reference = "", plain_text
        if required:
            raise InputError(
                f"the agent requires a tool call ({listed(required)}), and broke on a reply in plain text; "
                f"let it run the tool that carries its typed answer, as with --live {shlex.quote(required[-1])}. "
                f"It broke so: {broken.problems[0].text}"
            )

    def _tell_what_may_need_to_run(self) -> None:
        held = [name for name in self._definitions() if not _matches(name, [*self._options.live, *self._options.reads])]
        likely = [name for name in held if _matches(name, _LIKELY_LIVE)]
        if not held:
            return
        lead = "Going by their names, these may be such" if likely else "It runs none of these"
        self._tell(
            "A handoff, a sub-agent or a typed answer works only if the agent really runs that tool. "
            f"{lead}: {listed(likely or held)}. "
            "To let one run, delete the suite and init again with --live TOOL, or see the suite's first lines."
        )

    def _definitions(self) -> dict[str, JsonObject]:
        return self._recording.definitions(self.path.with_suffix(".recorded.yaml"))

    def _play(self, target: str) -> Trial:
        """Saves the suite and runs one trial of it, which is not kept among the project's runs."""
        self._save()
        job = Job(self._project, [self.path], {"targets": [target], "trials": 1})
        try:
            run_to_end(job.execute(tool_runner=self._recording))
            assert job.run
            trial = next(job.run.trials(), None)
        finally:
            if job.run:
                shutil.rmtree(job.run.folder)
        if trial is None:
            raise InputError(f"{target} finished no conversation; check its provider file and key")
        list(self._recording.write())
        return trial

    def _tools(self) -> dict[str, DraftTool]:
        tools = {}
        for name, definition in self._definitions().items():
            is_live = _matches(name, self._options.live)
            is_declared = _matches(name, self._options.reads)
            effect = "read" if is_declared else guess_effect(name, "read" if is_live else "write")
            tools[name] = DraftTool(definition.get("parameters", {}), effect, not is_declared, runs_in_agent=is_live)
        return tools

    def _save(self) -> None:
        live = list(self._options.live)
        tools: dict[str, JsonObject] = {}
        for name, tool in self._tools().items():
            tools[name] = {"guessed_effect" if tool.is_guess else "effect": tool.effect}
            if name == self._answer_tool:
                tools[name]["ends_turn"] = True
            elif tool.effect == "write" and not tool.runs_in_agent:
                tools[name]["fixtures"] = [{"returns": OK}]
        case = {
            "id": f"{self.path.stem}-first",
            "turns": list(self._options.says),
            "expect": self._expect,
            "reference": self._reference,
        }
        agent = self._agent | {"live": live} if live else self._agent
        suite = {"agent": agent, "play_gaps": True, "go_ahead": GO_AHEAD, "tools": tools, "cases": [case]}
        replace_file(self.path, to_yaml(suite, _COMMENT))
