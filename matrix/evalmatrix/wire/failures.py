"""Whose fault a failed request is, from the status, headers and body of any vendor or compatible server."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, leaves
from evalmatrix.base.text import clip
from evalmatrix.errors import Fatal, ProviderError, Rejected, Transient
from evalmatrix.transcript import Assistant

LONGEST_WAIT = 120.0  # seconds; a server that asks for more has a quota that will not come back during this run

_BAD_KEY = {"invalid_api_key", "authentication_error", "API_KEY_INVALID", "UNAUTHENTICATED"}
_NO_MODEL = {"model_not_found", "DeploymentNotFound", "model_decommissioned", "invalid_model"}
_SPENT = re.compile(r"insufficient_quota|credit_balance|billing_(?:not_active|error)|(?:spend|usage)_limit|PerDay")
_SPENT_TEXT = re.compile(r"credit balance is too low|specified (?:workspace )?API usage limits")
_THROTTLED = {"rate_limit_exceeded", "rate_limit_error", "RateLimitReached", "RESOURCE_EXHAUSTED", "slow_down"}
_FILTERED = {"content_filter", "content_policy_violation", "bio_policy", "misalignment_policy_violation"}
_NEVER_ACCEPTED = {"invalid_request_error", "invalid_prompt", "context_length_exceeded", "data_residency_mismatch"}
_SERVER_FLAG = re.compile(r"requires --(?:jinja|enable-auto-tool-choice)")


class BadKey(Fatal):
    """The endpoint does not accept the credentials."""


def _error(body: Json) -> JsonObject:
    if isinstance(body, list) and body:  # Gemini's compatible endpoint
        body = body[0]
    inner = (body.get("error") or body) if isinstance(body, dict) else body
    return inner if isinstance(inner, dict) else {"message": inner}


def _codes(error: JsonObject) -> set[str]:
    """Every value that may name the error. The vendors keep them under different keys, some deep in `details`."""
    named = [error.get(key) for key in ("code", "type", "status", "error_code", "details")]
    return {leaf for leaf in leaves(named) if " " not in leaf}


def _seconds(text: str, unit: float = 1.0) -> float | None:
    return float(text) * unit if re.fullmatch(r"[0-9]{1,12}(?:\.[0-9]+)?", text) else None


def _until(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def wait_hint(headers: Mapping[str, str], error: JsonObject) -> float | None:
    """How long the server asks us to wait. Azure sends a zero beside a real hint, so zero comes last."""
    after = headers.get("retry-after", "").strip()
    hints = [_seconds(headers.get("retry-after-ms", "").strip(), 0.001), _seconds(after), _until(after)]
    if isinstance(details := error.get("details"), list):
        delays = [each.get("retryDelay") for each in details if isinstance(each, dict)]
        hints += [_seconds(delay.removesuffix("s")) for delay in delays if isinstance(delay, str)]
    return next(filter(None, hints), 0.0 if 0 in hints else None)


def models_fault(body: Json) -> Assistant | None:
    """The reply that an error stands for, where a server reports a botched call or a filter as an error."""
    error = _error(body)
    codes, message = _codes(error), as_text(error.get("message") or "")
    if "tool_use_failed" in codes:
        return Assistant(stop="malformed", commentary=as_text(error.get("failed_generation") or ""))
    if codes & _FILTERED or ("invalid_prompt" in codes and "flagged" in message):
        return Assistant(stop="refused", commentary=clip(message, 300))
    return None


def classify(status: int, headers: Mapping[str, str], body: Json) -> ProviderError:
    """`body` is JSON or text. With status 200 it is an error that came in place of a reply."""
    error = _error(body)
    codes = _codes(error)
    text = as_text(error.get("message") or error.get("detail") or body or "no explanation")
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        text += f": {as_text(metadata['raw'])}"
    text = clip(text, 300)
    said = f"HTTP {status}: {text.rstrip('.')}"
    if status == 200 and type(code := error.get("code")) is int and 400 <= code < 600:
        status = code
    advice = headers.get("x-should-retry")

    if 300 <= status < 400:
        return Fatal(f"HTTP {status}: redirects are not followed, as they could carry the key away; correct base_url")
    if status == 407:
        return Fatal(f"{said}; put the proxy's user and password in HTTP_PROXY or HTTPS_PROXY")
    if status == 402 or any(map(_SPENT.search, codes)) or _SPENT_TEXT.search(text):
        return Fatal(f"{said}; the quota or credit is spent: raise it with the vendor, or wait until it is renewed")
    if status == 401 or codes & _BAD_KEY or (status == 403 and not re.search("flagged|moderation", text)):
        return BadKey(said)
    if codes & _NO_MODEL or (status in (404, 405) and not text.startswith("Item")) or "not a valid model" in text:
        return Fatal(f"{said}; check the model's name, and the provider's protocol and base_url")
    if _SERVER_FLAG.search(text):
        return Fatal(f"{said}; restart the server with that option")
    if advice == "false" or text.startswith("Request too large"):
        return Rejected(said)
    throttled = status == 429 or (status != 413 and bool(codes & _THROTTLED))
    unexplained = status == 200 and not codes & _NEVER_ACCEPTED
    if not (throttled or unexplained or advice == "true" or status in (408, 409, 425) or status >= 500):
        return Rejected(said)
    wait = wait_hint(headers, error)
    if wait is not None and wait > LONGEST_WAIT:
        return Fatal(f"{said}; the server asks for a wait of {wait:,.0f} s: try again after that")
    return Transient(said, retry_after=wait, throttled=throttled)
