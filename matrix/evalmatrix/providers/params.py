"""From a model's `params` as written to the fields that are sent, with a note for every difference."""

import re
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import JsonObject, dumps
from evalmatrix.providers.output_limit import LEAST_OUTPUT_LIMIT, LIMIT_KEYS, output_limit
from evalmatrix.providers.target import Target

_SUITES_OWN = "the suite supplies it"
_ONE_REPLY = "each call must give one whole reply from the history that is sent"
_REFUSED = {
    "model": 'set "id" beside "params" instead',
    **dict.fromkeys(("messages", "input", "contents", "prompt", "tools", "functions"), _SUITES_OWN),
    **dict.fromkeys(("system", "instructions", "systemInstruction"), 'set "system_file" beside "params" instead'),
    **dict.fromkeys(("previous_response_id", "conversation", "background", "cachedContent"), _ONE_REPLY),
    **dict.fromkeys(("api_key", "base_url", "extra_headers", "timeout", "max_retries"), "it is no request field"),
    "extra_body": 'write its fields directly under "params"',
}
_GEMINI_TOP_LEVEL = ("toolConfig", "safetySettings", "store", "serviceTier", "labels")


@dataclass
class Params:
    """The fields of each request. Gemini's are flat here, and nested by `fields`."""

    target: Target
    values: JsonObject = field(default_factory=dict)
    limit_key: str = ""
    limit: int | None = None  # output tokens; None: the endpoint's own
    least_limit: int = LEAST_OUTPUT_LIMIT
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fields(self, limit: int | None) -> JsonObject:
        values = self.values if limit is None else {**self.values, self.limit_key: limit}
        if self.target.protocol != "gemini":
            return values
        config = {key: value for key, value in values.items() if key not in _GEMINI_TOP_LEVEL}
        top = {key: value for key, value in values.items() if key in _GEMINI_TOP_LEVEL}
        return {**top, "generationConfig": config} if config else top


def _flatten_gemini(params: JsonObject) -> JsonObject:
    """Gemini takes both spellings of a field, and nests most of them in `generationConfig`."""
    flat: JsonObject = {}
    for key, value in params.items():
        name = key if key in _REFUSED else re.sub("_([a-z])", lambda match: match[1].upper(), key)
        flat |= _flatten_gemini(value) if name == "generationConfig" and isinstance(value, dict) else {name: value}
    return flat


def prepare(target: Target, *, capped: bool = False) -> Params:
    """`capped` says that the run has a cost cap."""
    values = _flatten_gemini(target.params) if target.protocol == "gemini" else dict(target.params)
    params = Params(target, values)
    params.problems += [f'remove "{key}" from params: {_REFUSED[key]}' for key in values if key in _REFUSED]
    for key in ("n", "candidateCount", "best_of"):
        if values.get(key) not in (None, 1):
            params.problems.append(f'remove "{key}" from params: {_ONE_REPLY}; use --trials')

    dropped = dict.fromkeys(("stream", "stream_options", "streamOptions"), "replies are read whole")
    if target.protocol == "anthropic" and "anthropic-version" not in map(str.lower, target.headers):
        dropped |= dict.fromkeys(("temperature", "top_p", "top_k"), "Anthropic's current API refuses it")
    for key, why in dropped.items():
        if key in values:
            params.notes.append(f"dropped {key}: {dumps(values.pop(key))}, because {why}")

    if target.protocol == "openai-responses" and "reasoning_effort" in values and "reasoning" not in values:
        values["reasoning"] = {"effort": values.pop("reasoning_effort")}
        params.notes.append("reasoning_effort is sent as reasoning.effort")
    if target.protocol != "anthropic" and "store" not in values:
        values["store"] = False
        params.notes.append("added store: false, so that the vendor keeps no conversation")
    elif values.get("store"):
        params.notes.append("store: true lets the vendor keep these conversations")
    limit = output_limit(target, values, capped=capped)
    params.limit_key, params.limit, params.least_limit = limit.key, limit.tokens, limit.least
    params.problems += limit.problems
    params.notes += limit.notes
    params.values = {key: value for key, value in values.items() if value is not None and key not in LIMIT_KEYS}
    return params
