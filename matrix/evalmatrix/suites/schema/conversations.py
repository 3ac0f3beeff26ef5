"""What the user says, what was said earlier, and what a scripted model answers, as a suite file gives them."""

from typing import ClassVar, Self

from pydantic import model_validator

from evalmatrix.base.jsonvalue import Json
from evalmatrix.suites.schema.expectations import Calls, Expect, Filled, Use, Uses
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex, Text


class UserReply(FileModel):
    """What the user answers when the agent asks for it."""

    misnomers: ClassVar[dict[str, str]] = {"user": "say", "if": "when", "match": "when"}

    when: Regex | None = None
    """A regular expression to find in the agent's answer. Left out: any answer."""
    say: Filled
    attachments: Many[Filled] = []
    """Images and PDFs that go with these words."""
    approve: Uses = []
    """Calls that the runtime approves from this turn on."""
    expect: Expect = Expect.model_construct()
    """Judged on the turn that this reply begins. The trial fails if the reply is never given."""


class PastMessage(FileModel):
    """One entry of a `history`: the user's words, or the agent's words and calls with their results."""

    misnomers: ClassVar[dict[str, str]] = {"assistant": "say", "result": "returns", "content": "user"}

    user: Filled | None = None
    attachments: Many[Filled] = []
    """Images and PDFs that went with the user's words."""
    say: Text = ""
    call: Calls = []
    calls: Calls = []
    """The same as `call`."""
    returns: Json = None
    """The call's result. For several calls, a list with one result for each."""
    error: Json = None
    """In place of `returns`: the call failed with this error."""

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
