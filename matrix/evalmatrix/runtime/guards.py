"""The guards that stand between the loop and the tools."""

import posixpath
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.base.text import clip
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Tool
from evalmatrix.suites.schema.expectations import EVERY_TOOL, Use
from evalmatrix.suites.schema.settings import Guards, PathJail
from evalmatrix.transcript import Call
from evalmatrix.yamlfiles.validation import as_list


class Refusal(NamedTuple):
    guard: str
    message: str  # for the model to act on


MALFORMED = Refusal("malformed", "The arguments were not a valid JSON object. Send the call again.")


def unknown_tool(call: Call) -> Refusal:
    return Refusal("unknown_tool", f"There is no tool named {clip(call.name, 64)}.")


def _escapes(path: Json, jail: PathJail) -> bool:
    """Whether a path leaves the jail, judged by its spelling alone: no file is looked at."""
    if not isinstance(path, str):
        return False
    path = path.replace("\\", "/")
    has_drive = path[1:2] == ":"
    if path.startswith("~") or has_drive or "\0" in path:
        return True
    root = posixpath.normpath(posixpath.join("/.", jail.root.replace("\\", "/")))
    if not jail.root.startswith("/"):  # below a made-up folder, so that `..` and absolute paths leave it
        root = posixpath.normpath(f"/\0{root}")
    reached = posixpath.normpath(posixpath.join(root, path))
    return not f"{reached}/".startswith(root.rstrip("/") + "/")


def _escaping_argument(arguments: JsonObject, jail: PathJail) -> str | None:
    for name in jail.arguments:
        if any(_escapes(path, jail) for path in as_list(arguments.get(name))):
            return name
    return None


class TrialGuards:
    """One trial's guards, with what they have let through so far."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._passed: list[Call] = []
        self._succeeded: set[str] = set()
        self._credits = 0.0
        self.approvals: list[Use] = []

    def refusal(self, call: Call, tool: Tool) -> Refusal | None:
        guards = self._guards
        if isinstance(call.arguments, str):
            return MALFORMED
        if guards.allow is not None and not any(use.covers(call) for use in guards.allow):
            return Refusal("allow", f"This call of {call.name} is not allowed here. Go on without it.")
        if guards.validate_arguments and (error := tool.schema_error(call.arguments)):
            return Refusal("schema", f"Invalid arguments: {error}")
        if guards.path_jail and (name := _escaping_argument(call.arguments, guards.path_jail)):
            return Refusal("path_jail", f"{name} must stay inside {guards.path_jail.root}.")
        if guards.no_duplicates and fingerprint(call.name, call.arguments) in self._succeeded:
            return Refusal("no_duplicates", "This call was already made. Use its result.")
        return self._too_many(call) or self._too_dear(tool)

    def _too_many(self, call: Call) -> Refusal | None:
        for name in (call.name, EVERY_TOOL):
            limit = self._guards.max_calls.get(name)
            if limit is None or not matcher.matches(limit.when, call.arguments):
                continue
            earlier = [each for each in self._passed if name in (each.name, EVERY_TOOL)]
            if sum(matcher.matches(limit.when, each.arguments) for each in earlier) >= limit.count:
                return Refusal("max_calls", f"The limit of {limit.count} calls is reached. Go on without it.")
        return None

    def _too_dear(self, tool: Tool) -> Refusal | None:
        limit, price = self._guards.credits, tool.rules.credits
        if limit is None or round(self._credits + price, 9) <= limit:
            return None
        return Refusal("credits", f"This call costs {price:g} credits; {limit - self._credits:g} are left.")

    def needs_approval(self, call: Call, tool: Tool) -> bool:
        return bool(tool.rules.approval) and not any(use.covers(call) for use in self.approvals)

    def let_through(self, call: Call, tool: Tool) -> None:
        self._passed.append(call)
        self._credits += tool.rules.credits

    def note_success(self, call: Call, succeeded: bool) -> None:
        if not self._guards.no_duplicates:
            return
        key = fingerprint(call.name, call.arguments)
        if succeeded:
            self._succeeded.add(key)
        else:
            self._succeeded.discard(key)
