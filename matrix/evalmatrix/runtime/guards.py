"""The guards that stand between the loop and the tools."""

import posixpath
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.base.text import clip
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.expectations import EVERY_TOOL, Use
from evalmatrix.suites.schema.settings import PathJail
from evalmatrix.transcript import Call
from evalmatrix.yamlfiles.validation import as_list


class Refusal(NamedTuple):
    guard: str
    message: str  # for the model to act on


MALFORMED = Refusal("malformed", "The arguments were not a valid JSON object. Send the call again.")


def _escapes(path: Json, jail: PathJail) -> bool:
    """By the path's spelling alone: no file is looked at."""
    if not isinstance(path, str):
        return False
    path = path.replace("\\", "/")
    if path.startswith("~") or path[1:2] == ":" or "\0" in path:
        return True
    root = posixpath.normpath(posixpath.join("/.", jail.root.replace("\\", "/")))
    if not jail.root.startswith("/"):  # below a made-up folder, so that `..` and absolute paths leave it
        root = posixpath.normpath(f"/\0{root}")
    return not f"{posixpath.normpath(posixpath.join(root, path))}/".startswith(root.rstrip("/") + "/")


class Checkpoint:
    """One trial's guards, with what they have let through so far."""

    def __init__(self, case: Case) -> None:
        self._tools = case.offer.tools
        self._guards = case.settings.guards
        self._passed: list[Call] = []
        self._succeeded: set[str] = set()
        self._credits = 0.0
        self.approvals: list[Use] = []

    def refusal(self, call: Call) -> Refusal | None:
        guards, arguments = self._guards, call.arguments
        if (tool := self._tools.get(call.name)) is None:
            return Refusal("unknown_tool", f"There is no tool named {clip(call.name, 64)}.")
        if isinstance(arguments, str):
            return MALFORMED
        if guards.allow is not None and not any(use.covers(call) for use in guards.allow):
            return Refusal("allow", f"This call of {call.name} is not allowed here. Go on without it.")
        if guards.validate_arguments and (error := tool.schema_error(arguments)):
            return Refusal("schema", f"Invalid arguments: {error}")
        if jail := guards.path_jail:
            for name in jail.arguments:
                if any(_escapes(path, jail) for path in as_list(arguments.get(name))):
                    return Refusal("path_jail", f"{name} must stay inside {jail.root}.")
        if guards.no_duplicates and fingerprint(call.name, arguments) in self._succeeded:
            return Refusal("no_duplicates", "This call was already made. Use its result.")
        return self._over_limit(call, tool, arguments)

    def _over_limit(self, call: Call, tool: Tool, arguments: JsonObject) -> Refusal | None:
        for name in (call.name, EVERY_TOOL):
            if (limit := self._guards.max_calls.get(name)) and matcher.matches(limit.when, arguments):
                earlier = (each for each in self._passed if name in (each.name, EVERY_TOOL))
                if sum(matcher.matches(limit.when, each.arguments) for each in earlier) >= limit.count:
                    return Refusal("max_calls", f"The limit of {limit.count} calls is reached. Go on without it.")
        if (credits := self._guards.credits) is not None and round(self._credits + tool.rules.credits, 9) > credits:
            return Refusal(
                "credits", f"This call costs {tool.rules.credits:g} credits; {credits - self._credits:g} are left."
            )
        return None

    def needs_approval(self, call: Call) -> bool:
        return bool(self._tools[call.name].rules.approval) and not any(use.covers(call) for use in self.approvals)

    def let_through(self, call: Call, succeeded: bool) -> None:
        self._passed.append(call)
        self._credits += self._tools[call.name].rules.credits
        if succeeded and self._guards.no_duplicates:
            self._succeeded.add(fingerprint(call.name, call.arguments))
