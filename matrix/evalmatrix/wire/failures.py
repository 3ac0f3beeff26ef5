"""Classifies a failed request, from the status, headers and body of any vendor or compatible server."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, leaves
from evalmatrix.base.text import clip
from evalmatrix.errors import Fatal, ProviderError, Rejected, Transient
from evalmatrix.transcript import Assistant

LONGEST_WAIT = 600.0  # seconds; a server that asks for more has a quota that will not come back during this run

_BAD_KEY = {"invalid_api_key", "authentication_error", "API_KEY_INVALID", "UNAUTHENTICATED"}
_NO_MODEL = {"model_not_found", "DeploymentNotFound", "model_decommissioned", "invalid_model"}
_NO_MODEL_TEXT = re.compile(r"not a valid model|model identifier is invalid|on-demand throughput isn.t supported")
_SPENT = re.compile(r"insufficient_quota|credit_balance|billing_(?:not_active|error)|(?:spend|usage)_limit|PerDay")
_SPENT_TEXT = re.compile(r"credit balance is too low|specified (?:workspace )?API usage limits")
_SERVER_FLAG = re.compile(r"requires --(?:jinja|enable-auto-tool-choice)")
_THROTTLED = {
    "rate_limit_exceeded",
    "rate_limit_error",
    "RateLimitReached",
    "RESOURCE_EXHAUSTED",
    "slow_down",
    "throttlingException",
}
_NEVER_ACCEPTED = {
    "invalid_request_error",
    "invalid_prompt",
    "context_length_exceeded",
    "data_residency_mismatch",
    "validationException",
}
_FILTERED = {
    "content_filter",
    "content_policy_violation",
    "bio_policy",
    "cyber_policy",
    "misalignment_policy_violation",
    "data_inspection_failed",
}
# Anthropic and DeepSeek give no code, and LiteLLM keeps only the words of the vendor behind it.
_FILTERED_TEXT = re.compile(
    r"(?i)blocked by content filtering policy|content management policy|ContentPolicyViolationError"
    r"|Content Exists Risk|(?:input|prompt|content) was flagged"
)
# What Ollama's parsers, one for each family of models, and llama.cpp's say of a call that they cannot read.
_BOTCHED_TEXT = re.compile(
    r"(?i)(?:error parsing|failed to parse) tool call|tool call parsing failed|XML syntax error|failed to parse XML"
    r"|expected element type <|Failed to parse input at pos|model produced output that does not match"
)


class BadKey(Fatal):
    """The endpoint does not accept the credentials."""


def _error(body: Json) -> JsonObject:
    if isinstance(body, list) and body:  # Gemini's compatible endpoint
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _codes(error: JsonObject) -> set[str]:
    """Every value that may name the error. The vendors keep them under different keys, some deep in `details`."""
    named = [error.get(key) for key in ("code", "type", "status", "error_code", "details")]
    return {leaf for leaf in leaves(named) if " " not in leaf}


def _seconds(text: str) -> float | None:
    if not re.fullmatch(r"[0-9]{1,12}(?:\.[0-9]+)?", text):
        return None
    return float(text)


def _until(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, (moment - datetime.now(UTC)).total_seconds())


def _retry_delay(error: JsonObject) -> float | None:
    """Reads Gemini's retry delay, which is rounded down to whole seconds and so must be lengthened."""
    details = error.get("details")
    if not isinstance(details, list):
        return None
    for detail in details:
        if isinstance(detail, dict) and isinstance(detail.get("retryDelay"), str):
            seconds = _seconds(detail["retryDelay"].removesuffix("s"))
            if seconds is not None and seconds.is_integer():
                return seconds + 1
            return seconds
    return None


def wait_hint(headers: Mapping[str, str], error: JsonObject) -> float | None:
    """Returns the seconds that the server asks us to wait. A nonzero hint wins, as Azure sends a zero beside it."""
    milliseconds = _seconds(headers.get("retry-after-ms", "").strip())
    if milliseconds:
        return milliseconds / 1000
    after = headers.get("retry-after", "").strip()
    hints = [milliseconds, _seconds(after), _until(after), _retry_delay(error)]
    for hint in hints:
        if hint:
            return hint
    return 0.0 if 0 in hints else None


def models_fault(body: Json) -> Assistant | None:
    """Returns the reply that an error stands for, if a server reports a malformed call or a filter as an error."""
    error = _error(body)
    codes = _codes(error)
    message = as_text(error.get("message") or "")
    if "tool_use_failed" in codes:
        return Assistant(stop="malformed", commentary=as_text(error.get("failed_generation") or ""))
    if _BOTCHED_TEXT.search(message):
        return Assistant(stop="malformed", commentary=clip(message, 2000))
    if codes & _FILTERED or _FILTERED_TEXT.search(message) or ("invalid_prompt" in codes and "flagged" in message):
        return Assistant(stop="refused", commentary=clip(message, 300))
    return None


def _explanation(error: JsonObject, body: Json) -> str:
    text = as_text(error.get("message") or error.get("detail") or body or "no explanation")
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream
        text += f": {as_text(metadata['raw'])}"
    text = clip(text, 300)
    param = error.get("param")
    if isinstance(param, str) and param not in text:
        return f"{text.rstrip('.')} ({clip(param, 80)})"
    return text


def _fatal(status: int, codes: set[str], text: str, said: str) -> Fatal | None:
    """Returns a `Fatal` error if the failure shows that no request to this target can succeed."""
    if 300 <= status < 400:
        return Fatal(f"HTTP {status}: redirects are not followed, as they could carry the key away; correct base_url")
    if status == 407:
        return Fatal(f"{said}; put the proxy's user and password in HTTP_PROXY or HTTPS_PROXY")
    if status == 402 or any(map(_SPENT.search, codes)) or _SPENT_TEXT.search(text):
        return Fatal(f"{said}; the quota or credit is spent: raise it with the vendor, or wait until it is renewed")
    forbidden = status == 403 and not re.search("flagged|moderation", text)
    if status == 401 or forbidden or codes & _BAD_KEY:
        return BadKey(said)
    not_found = status in (404, 405) and not text.startswith("Item")
    if not_found or codes & _NO_MODEL or _NO_MODEL_TEXT.search(text):
        return Fatal(f"{said}; check the model's name, and the provider's protocol and base_url")
    if _SERVER_FLAG.search(text):
        return Fatal(f"{said}; restart the server with that option")
    return None


def _may_pass(status: int, codes: set[str]) -> bool:
    if status == 200:
        return not codes & _NEVER_ACCEPTED
    return status in (408, 409, 425) or status >= 500


def classify(status: int, headers: Mapping[str, str], body: Json) -> ProviderError:
    """Turns an HTTP error into a `ProviderError`. Status 200 means that an error came in place of a reply."""
    error = _error(body)
    codes = _codes(error)
    text = _explanation(error, body)
    said = f"HTTP {status}: {text.rstrip('.')}"
    code = error.get("code")
    if status == 200 and type(code) is int and 400 <= code < 600:
        status = code
    if fatal := _fatal(status, codes, text, said):
        return fatal

    advice = headers.get("x-should-retry")
    if advice == "false" or text.startswith("Request too large"):
        return Rejected(said)
    throttled = status == 429 or (status != 413 and bool(codes & _THROTTLED))
    if not (throttled or advice == "true" or _may_pass(status, codes)):
        return Rejected(said)
    wait = wait_hint(headers, error)
    if wait is not None and wait > LONGEST_WAIT:
        return Fatal(f"{said}; the server asks for a wait of {wait:,.0f} s: try again after that")
    return Transient(said, retry_after=wait, throttled=throttled)
