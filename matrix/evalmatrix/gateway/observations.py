"""What the gateway observes of an agent besides the trace."""

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.gateway.offered_tools import vendor_tools
from evalmatrix.gateway.other_trials import TrialTexts
from evalmatrix.providers.params import differences
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant, Request, ToolResult, User

MAX_NOTES = 20


class Observations:
    """The prompts and tools that an agent sent in one trial, and notes for the report."""

    def __init__(self) -> None:
        self.prompts: dict[str, None] = {}
        self._tool_sets: set[str] = set()
        self._forms: set[str] = set()
        self.schemas: dict[str, JsonObject] = {}  # of the tools that it offered, by name
        self.notes: dict[str, None] = {}
        self.said = TrialTexts()
        self.refusal = ""  # why the last request that could not be read was refused
        self.ends_on_refusal = False  # in this turn, the target has answered no request since that one

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes[text] = None

    def see_turn(self, user: User) -> None:
        self.ends_on_refusal = False
        self.said.by_user.add(user.text.strip())

    def see_reply(self, reply: Assistant) -> None:
        self.said.by_model.add(reply.text.strip())

    def see_request(self, request: Request, tools: str, target: Target, *, aside: bool) -> None:
        """`tools` is the fingerprint of the request's tools."""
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
        for spec in request.tools:
            self.schemas.setdefault(spec.name, spec.parameters)
        _, notes = differences(target, request)
        for note in notes:
            self.note(note)
        harmless, _ = vendor_tools(request)
        for kind in harmless:
            self.note(f"the vendor runs the agent's {kind} tool itself, so its calls are not in the trace")

    def prompt_fingerprints(self) -> str:
        """One for each prompt, as an agent with sub-agents has several."""
        return " ".join(sorted(map(fingerprint, self.prompts)))

    def tool_fingerprints(self) -> str:
        return " ".join(sorted(self._tool_sets))
