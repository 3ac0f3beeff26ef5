"""Telling a rate limit from stray 429s, which a busy server sends whatever our rate."""

import math

_SHARE_AT_A_LIMIT = 0.7  # of requests that are refused when an unpaced run meets a limit
_PROOF = 8.0  # log-likelihood ratio; two refusals in a row give it on a server that has sent no stray
_ASSUMED_STRAYS, _ASSUMED_REQUESTS = 0.1, 10  # before any were seen
_HIGHEST_STRAY_SHARE = 0.35


class Strays:
    """A cumulative-sum test: are the latest refusals too close together for the share of strays seen so far?"""

    def __init__(self) -> None:
        self._strays = 0
        self._unexplained = 0  # refusals since the evidence was last at nothing
        self._evidence = 0.0
        self._last = -1  # the serial of the latest refused request

    def show_a_limit(self, serial: int) -> bool:
        """Takes note that the request with this serial was refused."""
        accepted_between = max(0, serial - self._last - 1)
        self._last = serial
        self._evidence += accepted_between * math.log((1 - _SHARE_AT_A_LIMIT) / (1 - self._share(serial)))
        if self._evidence <= 0:
            self._strays += self._unexplained
            self._evidence, self._unexplained = 0.0, 0
        self._unexplained += 1
        self._evidence += math.log(_SHARE_AT_A_LIMIT / self._share(serial))
        if self._evidence < _PROOF:
            return False
        self._evidence, self._unexplained = 0.0, 0
        return True

    def add(self, count: int) -> None:
        """Refusals that were taken for a limit, and proved not to be one."""
        self._strays += count

    def _share(self, requests: int) -> float:
        share = (self._strays + _ASSUMED_STRAYS) / (requests + _ASSUMED_REQUESTS)
        return min(max(share, _ASSUMED_STRAYS / _ASSUMED_REQUESTS), _HIGHEST_STRAY_SHARE)
