"""What the gateway saw of an agent in one trial, apart from the trace."""

from collections.abc import Collection, Sequence

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.gateway.requests import vendor_tools
from evalmatrix.providers.params import differences
from evalmatrix.providers.target import Target
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, User

MAX_NOTES = 20
_TELLING_LENGTH = 12  # a shorter text could be inside another by chance


class Sightings:
    def __init__(self) -> None:
        self.prompts: dict[str, None] = {}
        self._tool_sets: set[str] = set()
        self._forms: set[str] = set()
        self.notes: dict[str, None] = {}
        self.said: set[str] = set()  # by the user and by the model
        self.refusal = ""  # why the last request that could not be read was refused

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes[text] = None

    def see(self, request: Request, tools: str, target: Target, *, aside: bool) -> None:
        """`tools` is the fingerprint of the request's."""
        if not aside:
            self.prompts[request.system] = None
            self._tool_sets.add(tools)
        original = request.original
        has_rich_results = any(isinstance(each, ToolResult) and each.native for each in request.messages)
        asked = (request.controls, request.output_schema, original and (original.tuning, original.features))
        form = fingerprint(target.name, tools, asked, has_rich_results)
        if form in self._forms:
            return
        self._forms.add(form)
        for note in differences(target, request)[1]:
            self.note(note)
        for kind in vendor_tools(request)[0]:
            self.note(f"the vendor runs the agent's {kind} tool itself, so its calls are not in the trace")

    def prompt_fingerprints(self) -> str:
        """One for each prompt, as an agent with sub-agents has several."""
        return " ".join(sorted(map(fingerprint, self.prompts)))

    def tool_fingerprints(self) -> str:
        return " ".join(sorted(self._tool_sets))


class Leftovers:
    """Knows a request that belongs to a worker's last trial, or that carries on its conversation."""

    def __init__(self, last_trial: Collection[str], case: Case) -> None:
        turns = [*case.turns, *(reply.turn for reply in case.replies)]
        own = {turn.user.strip() for turn in turns}
        own.update(message.text.strip() for message in case.history if isinstance(message, User | Assistant))
        self.are_possible = bool(last_trial)
        self._texts = set(last_trial) - own - {""}

    def found_in(self, messages: Sequence[Message], turns: Sequence[User]) -> bool:
        """`turns` are the user's in the present trial, the last of which is being answered."""
        if not self._texts:
            return False
        own = [turn.text.strip() for turn in turns]
        asked = [message.text for message in messages if isinstance(message, User)]
        if any(text.strip() in self._texts and text.strip() not in own for text in asked):
            return True
        if len(turns) == 1 and self._before_first_turn(messages, own[0]):
            return True
        if not asked or any(turn in text for text in reversed(asked) for turn in reversed(own)):
            return False
        return any(len(text) >= _TELLING_LENGTH and text in asked[-1] for text in self._texts)

    def _before_first_turn(self, messages: Sequence[Message], first_turn: str) -> bool:
        """Whether a reply of the last trial's comes before the user's first words in this one."""
        remembered = False
        for message in messages:
            if isinstance(message, Assistant) and message.text.strip() in self._texts:
                remembered = True
            elif remembered and isinstance(message, User) and first_turn in message.text:
                return True
        return False
