"""What the gateway saw of an agent in one trial, apart from the trace."""

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.gateway.leftovers import TrialTexts
from evalmatrix.gateway.requests import vendor_tools
from evalmatrix.providers.params import differences
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Request, ToolResult

MAX_NOTES = 20


class Sightings:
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
