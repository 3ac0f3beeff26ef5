"""Builds a request's body from a model's `params`, with a note for everything that is not sent as written."""

from collections.abc import Iterator

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps
from evalmatrix.errors import Rejected
from evalmatrix.providers.body_fields import CHOICE_KEYS, Path, key_words, value_at
from evalmatrix.providers.output_limit import LIMIT_KEYS, output_limit
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Request, ToolSpec
from evalmatrix.wire import FORMATS, gemini, schemas, tool_names
from evalmatrix.wire.common import without
from evalmatrix.wire.translation import Translation, translated

_SUITES_OWN = "the suite supplies it"
_ONE_REPLY = "each call must give one whole reply from the history that is sent"
_STATEFUL = ("previous_response_id", "conversation", "background", "cachedContent")
_REFUSED = {
    "model": 'set "id" beside "params" instead',
    **dict.fromkeys(("messages", "input", "contents", "prompt", "tools", "functions"), _SUITES_OWN),
    **dict.fromkeys(("system", "instructions", "systemInstruction"), 'set "system_file" beside "params" instead'),
    **dict.fromkeys(_STATEFUL, _ONE_REPLY),
    **dict.fromkeys(("api_key", "base_url", "extra_headers", "timeout", "max_retries"), "it is no request field"),
    "extra_body": 'write its fields directly under "params"',
}
_REPLY_COUNTS = ("n", "candidateCount", "best_of")
_STREAM_KEYS = ("stream", "stream_options", "streamOptions")
_MOST_KEPT_TOOLS = 4096


def _flat_gemini(params: JsonObject) -> JsonObject:
    """Flattens Gemini's params, which may use either spelling and are mostly nested in `generationConfig`."""
    flat: JsonObject = {}
    for key, value in params.items():
        name = key if key in _REFUSED else gemini.camel_case(key)
        if name == "generationConfig" and isinstance(value, dict):
            flat |= _flat_gemini(value)
        else:
            flat[name] = value
    return flat


def _nested_gemini(flat: JsonObject) -> JsonObject:
    top = {key: value for key, value in flat.items() if key in gemini.TOP_LEVEL}
    return {**top, "generationConfig": without(flat, *gemini.TOP_LEVEL)}


def _paths(fields: JsonObject, prefix: str = "") -> Iterator[tuple[str, Json]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _paths(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _beyond_one_reply(request: Request) -> Iterator[str]:
    """Yields the parts of an agent's request that no target can be sent, whatever its protocol."""
    if request.original is None:
        return
    fields = request.original.fields
    if FORMATS[request.original.protocol].QUIRKS.nests_settings:
        fields = fields | fields.get("generationConfig", {})
    for key, value in fields.items():
        several = key in _REPLY_COUNTS and value not in (None, 1)
        kept_by_vendor = key in ("conversation", "background") and value
        if several or kept_by_vendor:
            yield f"the agent asks for {key}: {dumps(value)}, but {_ONE_REPLY}"


def _is_our_choice(request: Request) -> bool:
    """Whether the runner set this tool choice, as for a judge. If so, it overrides params."""
    return request.original is None and bool(request.controls.tool_choice)


def _at_own_host(target: Target) -> bool:
    return target.simulated or not (target.cloud or target.elsewhere)


def _takes_store(target: Target) -> bool:
    """Whether to send `store`. Many Chat Completions and Gemini clones refuse it, but Responses stores by default."""
    quirks = FORMATS[target.protocol].QUIRKS
    return quirks.has_store and (quirks.stores_by_default or _at_own_host(target))


class Params:
    """One target's request parameters. `problems` must stop a run, and `notes` say what is not sent as written."""

    def __init__(self, target: Target, *, capped: bool) -> None:
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._target = target
        self._format = FORMATS[target.protocol]
        self._quirks = self._format.QUIRKS
        self._tools: dict[int, tuple[ToolSpec, ToolSpec]] = {}
        # The params, with Gemini's `generationConfig` flattened. A null removes a field that would otherwise be sent.
        self._values = _flat_gemini(target.params) if self._quirks.nests_settings else dict(target.params)
        self._check()
        self._drop_and_rename()
        self._settle_store()
        self.output_limit = output_limit(target, self._values, capped=capped)
        self.limit, self.least_limit = self.output_limit.tokens, self.output_limit.least
        self.problems += self.output_limit.problems
        self.notes += self.output_limit.notes
        self._values = without(self._values, *LIMIT_KEYS)

    def _check(self) -> None:
        for key, value in self._values.items():
            if key in _REFUSED:
                self.problems.append(f'remove "{key}" from params: {_REFUSED[key]}')
            elif key in _REPLY_COUNTS and value not in (None, 1):
                self.problems.append(f'remove "{key}" from params: {_ONE_REPLY}; use --trials')

    def _drop_and_rename(self) -> None:
        values = self._values
        for key in _STREAM_KEYS:
            if key in values:
                why = '"stream: true" belongs beside "params"'
                self.notes.append(f"dropped {key}: {dumps(values.pop(key))}, because {why}")
        if self._quirks.nests_effort and "reasoning_effort" in values and "reasoning" not in values:
            values["reasoning"] = {"effort": values.pop("reasoning_effort")}
            self.notes.append("reasoning_effort is sent as reasoning.effort")

    def _settle_store(self) -> None:
        self._adds_store = "store" not in self._values and _takes_store(self._target)
        if self._adds_store:
            self.notes.append("added store: false, so that the vendor keeps no conversation")
        elif self._values.get("store"):
            self.notes.append("store: true lets the vendor keep these conversations")

    def adds_limit(self, request: Request) -> bool:
        """Whether any output limit sent is our default, since neither the target's params nor the request give one."""
        return request.controls.output_limit is None and (self.limit is None or self.output_limit.added)

    def limit_for(self, request: Request) -> int | None:
        """The target's output limit, else the request's, else ours."""
        asked = request.controls.output_limit
        if asked is None or (self.limit is not None and not self.output_limit.added):
            return self.limit
        if self._own_fields(request) is None:
            return max(asked, self.least_limit)
        return asked

    def least_for(self, request: Request) -> int:
        """The lowest output limit that can be sent, which must leave room for an agent's thinking budget."""
        own = self._own_fields(request)
        if not own or "thinking" in self._values:
            return self.least_limit
        return output_limit(self._target, own, capped=False).least

    def may_change(self, path: Path, request: Request) -> bool:
        """Whether a refused setting may be changed. One from the user's params may not.

        The runner's own tool choice always may. `store` never may at the vendor's own host or the simulator.
        """
        if path == ("store",) and _at_own_host(self._target):
            return False
        if path[0] in CHOICE_KEYS and _is_our_choice(request):
            return True
        return not self.place_of(path)

    def place_of(self, path: Path) -> str:
        """Returns where the user wrote a body's setting in params, or empty text if it did not come from there."""
        target = self._target
        tool_names = [".".join(path), *reversed(path)]
        if path[-1] in LIMIT_KEYS:
            is_written = self.limit is not None and not self.output_limit.added
            tool_names = list(LIMIT_KEYS)
        else:
            values = _nested_gemini(self._values) if self._quirks.nests_settings else self._values
            is_written = value_at(values, path) is not None
        if not is_written:
            return ""
        places = {key_words(key): place for key, place in target.param_places.items()}
        found = (places[name] for name in map(key_words, tool_names) if name in places)
        return next(found, f"providers/{target.provider}.yaml")

    def body(self, request: Request, limit: int | None) -> JsonObject:
        """Builds the request's body. Raises `Rejected` if the request needs something that this target lacks."""
        fitted = self._fitted(request)
        if fitted.problems:
            raise Rejected(fitted.problems[0])
        fields = self._fields(fitted.request, limit)
        sent = tool_names.respelled(self._with_complete_tools(fitted.request), self._target.protocol)
        return self._format.write_request(sent, self._target.model, fields)

    def differences(self, request: Request) -> tuple[list[str], list[str]]:
        """Returns the problems that stop an agent's request, and notes on what is not sent as written."""
        fitted = self._fitted(request)
        notes = fitted.notes
        for path, value in self.overridden(fitted.request).items():
            notes.append(f"the agent's {path}: {dumps(value)} gives way to the target's params")
        for name, spelled in tool_names.sent_names(request.tools, self._target.protocol).items():
            notes.append(f'tool "{name}" is sent as "{spelled}"')
        return fitted.problems, notes

    def overridden(self, request: Request) -> JsonObject:
        """Returns the request's fields that are changed or removed before sending, by dotted path."""
        bare, limit = replace(request, messages=()), self.limit_for(request)
        asked = self._format.write_request(bare, "", {})
        sent = dict(_paths(self._format.write_request(bare, "", self._fields(bare, limit))))
        overridden = {}
        for path, value in _paths(asked):
            is_renamed_limit = path in LIMIT_KEYS and value == limit
            if sent.get(path) != value and not is_renamed_limit:
                overridden[path] = value
        return overridden

    def _own_fields(self, request: Request) -> JsonObject | None:
        """An agent's fields, if it wrote them in this target's protocol."""
        if request.original and request.original.protocol == self._target.protocol:
            return request.original.fields
        return None

    def _fitted(self, request: Request) -> Translation:
        fitted, problems, notes = translated(request, self._target.protocol, self._target.model)
        return Translation(fitted, [*_beyond_one_reply(request), *problems], notes)

    def _fields(self, request: Request, limit: int | None) -> JsonObject:
        own = self._own_fields(request) or {}
        fields = dict(self._values)
        if _is_our_choice(request):
            fields = without(fields, *CHOICE_KEYS)
        if self._adds_store and own.get("store") is None:
            fields["store"] = False
        is_agents_limit = bool(own) and limit == request.controls.output_limit
        if limit is not None and not is_agents_limit:
            fields |= dict.fromkeys(self._quirks.limit_keys)  # nulls remove the limit under its other name
            fields[self.output_limit.key] = limit
        return _nested_gemini(fields) if self._quirks.nests_settings else fields

    def _with_complete_tools(self, request: Request) -> Request:
        if self._own_fields(request) is not None:
            return request
        return replace(request, tools=tuple(map(self._complete_tool, request.tools)))

    def _complete_tool(self, tool: ToolSpec) -> ToolSpec:
        if id(tool) not in self._tools:
            if len(self._tools) > _MOST_KEPT_TOOLS:
                self._tools.clear()
            parameters, _ = schemas.completed(tool.parameters, self._quirks)
            # keeping the tool alive stops its id from being reused
            self._tools[id(tool)] = (tool, replace(tool, parameters=parameters))
        return self._tools[id(tool)][1]


def prepare(target: Target, *, capped: bool = False) -> Params:
    """Checks a target's params and prepares them for sending. `capped` says that the run has a cost cap."""
    return Params(target, capped=capped)


def differences(target: Target, request: Request) -> tuple[list[str], list[str]]:
    return prepare(target).differences(request)
