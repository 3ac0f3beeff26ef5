"""Keys and personal data that an agent hands us reach neither the store nor a recording."""

import pytest

from support import call

KEY = "zq9Xk27LmPw4Rt8Vb1Nc"
REDACT = "redact: {fields: email, patterns: ['\\d{3}-\\d{2}-\\d{4}']}\n"


@pytest.fixture(autouse=True)
def key_in_a_file(desk, model, monkeypatch):
    monkeypatch.setenv("HOUSE", KEY)
    local = (desk.em.root / "providers/local.yaml").read_text()
    desk.em.write("providers/keyed.yaml", f"{local}\napi_key_env: HOUSE")
    desk.em.write("suites/key.txt", KEY)


def test_errors_and_notes_are_redacted(desk, model):
    desk.em.write("evalmatrix.yaml", REDACT)
    source = """
    def answer(text):
        post("/people/123-45-6789/" + Path("key.txt").read_text(), {})
        chat([user(text)])
        print(json.dumps({"email": "dana@x.example"}), {"email": "eve@x.example"}, "User(email='kim@x.example')")
        raise RuntimeError("no")
    """
    desk.write("user: Go, expect: {says: shipped}", source=source)
    desk.run(exits=1, target="keyed:m")
    [trial] = desk.stored()
    assert "/people/[redacted" in trial.notes[0]
    assert [text for text in (KEY, "123-45", "x.example") if text in repr(trial)] == []


def test_keys_that_a_failing_agent_prints_are_hidden_in_a_run_and_its_replay(desk, model, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-8887776665")
    source = """
    def answer(text):
        chat([user(text)])
        raise RuntimeError(Path("key.txt").read_text() + " " + os.environ["SHOP_TOKEN"])
    """
    desk.write("user: Go, expect: {says: shipped}", source=source)
    [run] = desk.run(exits=1, target="keyed:m")
    desk.em("run", "--replay", "latest", exits=1)
    [replay] = desk.em.export()
    for trial in (run, replay):
        assert "RuntimeError: [redacted] [redacted]" in trial["problems"][0]


def test_a_recording_holds_no_key_and_still_answers_for_a_value_from_the_history(desk, model):
    model("", call("read", id="123-45-6789"), "Shipped.")
    desk.em.write("evalmatrix.yaml", REDACT)
    source = """
    def answer(text):
        said = chat([user(text)])
        for call in said.get("tool_calls") or ():
            result = {"role": "tool", "tool_call_id": call["id"], "content": Path("key.txt").read_text()}
            return chat([user(text), said, result])["content"]
        return said["content"]
    """
    case = "history: [{user: I am 123-45-6789}, {say: Hello.}], user: Go, expect: {says: shipped}"
    desk.write(case, source=source, tools="tools: {read: {effect: read}}\n")
    desk.em("record", "-t", "keyed:m", exits=0)
    assert KEY not in (desk.em.root / "suites/desk.recorded.yaml").read_text()
    desk.run(exits=0, target="keyed:m")


def test_an_error_for_embeddings_does_not_tell_the_agent_the_key(desk, model):
    model.server.policy = lambda body: (429, {"error": {"message": f"No quota is left for {KEY}."}})
    source = """
    def answer(text):
        log(post("/embeddings", {"model": "vectors", "input": [text]}))
    """
    agent = "python: app.py:answer, models: {vectors: 'keyed:m'}"
    desk.write("user: Go, expect: {says: shipped}", source=source, agent=agent)
    desk.run(exits=3)
    [told] = desk.ran()
    assert "No quota is left for [redacted]" in told


@pytest.mark.parametrize("name", ["unused.json", "unused.YAML"])
def test_the_key_of_any_provider_file_is_kept_from_the_agent(desk, model, monkeypatch, name):
    monkeypatch.setenv("ANNEX", "planted-in-the-annex")
    provider = '{"protocol": "openai-chat", "base_url": "http://127.0.0.1:1", "api_key_env": "ANNEX"}'
    desk.em.write(f"providers/{name}", provider)
    desk.write("user: Go, expect: {says: shipped}", source="log(os.environ.get('ANNEX'))")
    desk.run(exits=0)
    assert desk.ran() == ["None"]


def test_so_is_a_key_whose_variable_is_named_through_an_alias(desk, model, monkeypatch):
    monkeypatch.setenv("ANNEX", "planted-in-the-annex")
    provider = "protocol: openai-chat\nbase_url: http://127.0.0.1:1\nparams: {user: &name ANNEX}\napi_key_env: *name"
    desk.em.write("providers/unused.yaml", provider)
    desk.write("user: Go, expect: {says: shipped}", source="log(os.environ.get('ANNEX'))")
    desk.run(exits=0)
    assert desk.ran() == ["None"]
