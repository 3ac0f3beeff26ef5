import json
import os
import signal
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from evalmatrix.cli import cli

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# `nohup` and `&` make a process ignore these. Its children would too, and tests that interrupt one would hang.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

VENDOR_VARIABLES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "EVALMATRIX_")


@pytest.fixture(autouse=True)
def no_real_endpoint(request, monkeypatch):
    """Only the live tests may see a real key or endpoint."""
    if not request.node.get_closest_marker("live"):
        for name in list(os.environ):
            if name.startswith(VENDOR_VARIABLES) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)


class Workspace:
    """An empty project in the working folder, and the command to run in it."""

    def __init__(self, root: Path):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def __call__(self, *arguments, exits=None):
        """Run `evalmatrix` in this process; `exits` asserts the exit code."""
        result = CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False)
        if exits is not None:
            assert result.exit_code == exits, result.output
        return result

    def export(self, *arguments):
        return [json.loads(line) for line in self("export", *arguments, exits=0).stdout.splitlines()]


@pytest.fixture
def em(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def server(em):
    """The target `local:m`; see `support.chat_server`."""
    from support import chat_server

    with chat_server(em) as running:
        yield running
