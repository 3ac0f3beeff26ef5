"""Anthropic's threads, in which the server holds the conversation."""

RUNNER = '''
import anthropic

@anthropic.beta_tool
def read(id: str) -> str:
    """Read an order."""
    raise RuntimeError("a fixture answers this")

@anthropic.beta_tool
def pay(id: str) -> str:
    """Pay an order."""
    log(f"pay {id}")
    return "paid"

def answer(text):
    start = anthropic.Anthropic().beta.messages.tool_runner
    runner = start(model="mine", max_tokens=900, system="Clerk.", tools=[read, pay], messages=[user(text)])
    return runner.until_done().content[-1].text
'''
TOOLS = "tools: {read: {fixtures: [{returns: due}]}, pay: {effect: write}}\n"
CASE = (
    "user: Pay A1, expect: {calls: [read, pay, read], effects: {pay: 1}, says: Paid}, "
    "reference: [{call: {read: {id: A1}}}, {call: {pay: {id: A1}}}, {call: {read: {id: A1}}}, {say: Paid.}]"
)


def test_the_sdks_tool_runner_works_on_its_own_protocol_and_another(desk):
    desk.write(CASE, source=RUNNER, agent="python: app.py:answer, live: pay, workers: 1", tools=TOOLS)
    trials = desk.run("-t", "sim-openai:careful", target="sim-anthropic:careful", exits=0)
    assert (len(trials), desk.ran()) == (2, ["pay A1", "pay A1"])


def test_a_thread_keeps_its_prompt_and_an_unknown_one_is_refused(desk, model):
    server = model("Ok.")
    source = """
    def answer(text):
        def ask(thread, **more):
            return post("/messages", {"max_tokens": 9, "messages": [user(text)], "thread": thread, **more})
        log(ask({"type": "continue", "previous_message_id": "msg_gone"})[0])
        _, first = ask({"type": "create"}, system="Clerk.")
        return ask({"type": "continue", "previous_message_id": first["id"]})[1]["content"]
    """
    desk.write("user: Go, expect: {says: ok}", source=source)
    desk.run(exits=0)
    assert desk.ran() == ["404"]
    assert [each["content"] for each in server.requests[-1]["messages"]] == ["Clerk.", "Go", "Ok.", "Go"]
