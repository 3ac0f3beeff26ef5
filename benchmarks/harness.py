"""What the benchmarks of the command share: a generated project, and a measured process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "evalmatrix"]
TARGETS = ["sim-openai:careful", "sim-anthropic:careful", "sim-google:careful"]

_TOOLS = '''
def order_read(order_id: str) -> dict:
    """Read an order."""
    return {"order_id": order_id, "state": "shipped", "notes": "Parcel scanned. " * %d}
'''


class Measure(NamedTuple):
    cpu: float
    wall: float
    mib: float


def measure(command: list[str], folder: Path, exits: tuple[int, ...] = (0,), into: str = os.devnull) -> Measure:
    with (folder / into).open("wb") as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in exits:
            errors.seek(0)
            raise SystemExit(f"{command} exited {process.returncode}:\n{errors.read().decode()[-2000:]}")
    return Measure(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024)


def _case(number: int, turns: int) -> str:
    orders = [f"AB-{number}-{turn}" for turn in range(turns)]
    reference = [
        step
        for order in orders
        for step in ({"call": {"order_read": {"order_id": order}}}, {"say": f"{order} has shipped."})
    ]
    expect = {
        "calls": [{"order_read": {"order_id": order}} for order in orders],
        "answer_includes": "shipped",
        "max_calls": turns,
    }
    case = {
        "id": f"case-{number}",
        "turns": [f"Where is {order}?" for order in orders],
        "expect": expect,
        "reference": reference,
    }
    return f"  - {json.dumps(case)}\n"


@contextmanager
def project(cases: int, turns: int = 1, result_bytes: int = 100) -> Iterator[Path]:
    """Each turn reads an order of its own from a Python tool, which has yet to be recorded."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suites").mkdir()
        (folder / "evalmatrix.yaml").write_text(json.dumps({"targets": TARGETS, "trials": 1}))
        (folder / "suites/shop.py").write_text(_TOOLS % (result_bytes // 16))
        head = "system: You are a shop's agent.\n"
        head += "tools_from: {python: shop.py}\ntools: {order_read: {effect: read}}\ncases:\n"
        (folder / "suites/shop.yaml").write_text(head + "".join(_case(number, turns) for number in range(cases)))
        yield folder
