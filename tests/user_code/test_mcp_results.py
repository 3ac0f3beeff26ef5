"""What the model is told of an MCP result."""

import pytest

SERVER = """
from mcp.server import MCPServer
from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, ResourceLink, TextContent, TextResourceContents, ToolAnnotations

server = MCPServer("files")
tool = server.tool(annotations=ToolAnnotations(read_only_hint=True))

@tool
def embedded() -> CallToolResult:
    text = TextResourceContents(uri="file:///terms.md", text="Refunds take 30 days.")
    blob = BlobResourceContents(uri="file:///logo.png", mime_type="image/png", blob="AAAA")
    return CallToolResult(content=[EmbeddedResource(type="resource", resource=each) for each in (text, blob)])

@tool
def link() -> CallToolResult:
    return CallToolResult(content=[ResourceLink(type="resource_link", name="terms", uri="file:///terms.md", description="The terms")])

@tool
def beside() -> CallToolResult:
    texts = [TextContent(type="text", text=text) for text in ('{"total": 2}', "Prices exclude tax.")]
    return CallToolResult(content=texts, structured_content={"total": 2})

@tool
def names() -> list[str]:
    return ["Ann", "Bo"]

server.run()
"""
TOLD = {
    "embedded": "[resource file:///terms.md]\nRefunds take 30 days.\n[resource file:///logo.png]\n[image/png]",
    "link": "[link] terms - file:///terms.md - The terms",
    "beside": {"content": "Prices exclude tax.", "structuredContent": {"total": 2}},
    "names": {"result": ["Ann", "Bo"]},
}


def test_resources_links_and_text_beside_structured_content_are_kept_and_nothing_is_said_twice(em):
    pytest.importorskip("mcp")
    em.write("suites/server.py", SERVER)
    case = f"{{id: a, user: Hi, expect: {{calls: link}}, reference: [{{call: [{', '.join(TOLD)}]}}, {{say: Done.}}]}}"
    em.write("suites/a.yaml", f"tools_from: {{mcp: [python, server.py]}}\ncases: [{case}]")
    em("record", "-t", "sim-openai:careful", exits=0)
    (trial,) = em.export()
    assert [step["content"] for step in trial["transcript"] if step["role"] == "tool"] == list(TOLD.values())
