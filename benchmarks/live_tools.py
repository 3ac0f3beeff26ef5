"""Peak memory of a run whose live Python tools load a 5 MB database for each trial, as the trials grow.

python benchmarks/live_tools.py [TRIALS...]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

WORLD = '''
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

DATA = json.loads(Path(__file__).with_name("data.txt").read_text())


@dataclass
class Reason:
    text: str


def read(id: str) -> dict:
    """Read a reservation."""
    return DATA[id]


def cancel(id: str, state: dict, reason: Optional[Reason] = None) -> dict:
    """Cancel a reservation."""
    DATA[id]["status"] = "cancelled"
    state[id] = DATA[id]
    return DATA[id]
'''
SUITE = """
tools_from: {python: world.py, live: true}
cases:
  - id: cancels
    turns: [Cancel R7., Yes.]
    expect: {state_of_reference: true}
    reference:
      - call: [{read: {id: none}}, {read: {id: R7}}]
      - say: Cancel it?
      - call: {cancel: {id: R7}}
      - say: Cancelled.
"""


def database() -> dict[str, object]:
    chance = random.Random(0)
    records: dict[str, object] = {}
    for number in range(7500):
        legs = []
        for _ in range(8):
            legs.append(
                {"flight": f"HAT{chance.randrange(300)}", "date": "2024-05-16", "seats": {"basic": 9, "first": 2}}
            )
        records[f"R{number}"] = {"status": "active", "legs": legs}
    return records


def measure(folder: Path, trials: int) -> str:
    command = [sys.executable, "-m", "evalmatrix", "run", "-t", "sim-openai-chat:careful", "--trials", str(trials)]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the run of {trials} trials did not pass")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{trials:>5} trials: {megabytes:5.0f} MB at the peak, {usage.ru_utime + usage.ru_stime:5.1f} s of CPU"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        suites = Path(name, "suites")
        suites.mkdir()
        (suites / "world.py").write_text(WORLD)
        (suites / "airline.yaml").write_text(SUITE)
        size = (suites / "data.txt").write_text(json.dumps(database()))
        print(f"database: {size / 1e6:.1f} MB of JSON")
        for trials in sys.argv[1:] or (50, 200, 500):
            print(measure(Path(name), int(trials)), flush=True)


if __name__ == "__main__":
    main()
