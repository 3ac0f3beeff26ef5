"""The exceptions by which a served model gives an HTTP error, or drops the connection."""

import math

from evalmatrix.errors import EvalmatrixError


class HttpError(EvalmatrixError):
    """The caller gets this status, with its protocol's error body."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        retry_after: float | None = None,
        retry: bool | None = None,
        param: str | None = None,
    ) -> None:
        """`retry_after` is in seconds. `retry` overrides what the SDKs would conclude from the status."""
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.retry_after, self.retry = retry_after, retry

    def headers(self) -> dict[str, str]:
        headers = {}
        if self.retry_after is not None:
            headers["retry-after"] = str(math.ceil(self.retry_after))
            headers["retry-after-ms"] = str(round(self.retry_after * 1000))
        if self.retry is not None:
            headers["x-should-retry"] = str(self.retry).lower()
        return headers


def unreadable(why: object) -> HttpError:
    return HttpError(400, f"The request cannot be read: {why}.")


class Hangup(EvalmatrixError):
    """The caller's connection is dropped, with no answer."""
