"""A closed or full output never gives a code outside 0 to 3, nor 1 unless the gate failed."""

import os
import subprocess
from pathlib import Path

import pytest

from builders import stored_run
from support import COMMAND, shop_suite

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def exit_code(arguments, descriptor, how):
    def spoil():
        if how == "closed":
            os.close(descriptor)
        elif how == "full":
            os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)
        else:
            os.dup2(os.pipe()[1], descriptor)  # its other end closes as the command starts

    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.run([*COMMAND, *arguments.split()], preexec_fn=spoil, env=env, **quiet).returncode


@pytest.mark.parametrize("how", ["closed", "full", "unread"])
@pytest.mark.parametrize(
    ("arguments", "descriptor", "code"),
    [("compare", 1, 3), ("export", 1, 3), ("--help", 1, 3), ("compare nope", 2, 2), ("compare --nope", 2, 2)],
)
def test_exit_codes(em, how, arguments, descriptor, code):
    stored_run(em.root, {"a": "p"})
    assert exit_code(arguments, descriptor, how) == code


@pytest.mark.parametrize("how", ["closed", "unread"])
def test_a_run_whose_progress_nobody_reads_goes_to_its_end(em, server, how):
    shop_suite(em)
    assert exit_code("run -t local:m --trials 2", 2, how) == 0
    assert len(em.export()) == 2
