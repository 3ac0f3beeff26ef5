"""A case's `replies` and `history`, as a suite file gives them."""

from typing import ClassVar, Self

from pydantic import model_validator

from evalmatrix.base.jsonvalue import Json
from evalmatrix.suites.schema.expectations import Calls, Expect, Filled, Use, Uses
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex, Text


class UserReply(FileModel):
    """What the user answers when the agent asks for it."""

    misnomers: ClassVar[dict[str, str]] = {"user": "say", "if": "when", "match": "when"}

    when: Regex | None = None
    """A regular expression to find in the answer. Left out: any answer."""
    say: Filled
    """What the user says. `attachments` and `approve` work as on a turn."""
    attachments: Many[Filled] = []
    approve: Uses = []
    expect: Expect = Expect.model_construct()
    """Checks on the turn that follows. They fail if the reply is never given."""


class PastMessage(FileModel):
    """One entry of a `history`: the user's words, or the agent's words and calls with their results."""

    misnomers: ClassVar[dict[str, str]] = {"assistant": "say", "result": "returns", "content": "user"}

    user: Filled | None = None
    """The user's words, with any `attachments`."""
    attachments: Many[Filled] = []
    say: Text = ""
    """The agent's words."""
    call: Calls = []
    """A tool call with what it `returns`, or its `error`. Several `calls` take a list of results, with `{error: ...}`
    for a failure."""
    calls: Calls = []
    returns: Json = None
    error: Json = None

    @property
    def uses(self) -> list[Use]:
        return self.call + self.calls

    @model_validator(mode="after")
    def _one_speaker(self) -> Self:
        given = self.model_fields_set
        if self.user is not None:
            if given - {"user", "attachments"}:
                raise ValueError("an entry is the user's or the agent's; give `user` an entry of its own")
            return self
        if self.attachments:
            raise ValueError("attachments go with `user`")
        if self.uses:
            self._check_results()
        elif given & {"returns", "error"}:
            raise ValueError("a result needs its `call` in the same entry")
        elif not self.say.strip():
            raise ValueError("an entry needs user, say or call")
        return self

    def _check_results(self) -> None:
        results = self.model_fields_set & {"returns", "error"}
        if not results:
            raise ValueError("this call has no result, and a history cannot leave one open; add `returns`")
        if len(results) > 1:
            raise ValueError("a call takes returns or error, not both")
        count = len(self.uses)
        if count > 1 and not (isinstance(self.returns, list) and len(self.returns) == count):
            raise ValueError(f"these {count} calls need a list of {count} results in `returns`")
