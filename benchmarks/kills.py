"""Kill a run 50 times at random moments, resume it each time, and count its trials.

python benchmarks/kills.py [SEED]
"""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter

from harness import COMMAND, TARGETS, measure, project

KILLS, CASES, TRIALS = 50, 200, 100


def main() -> None:
    chance = random.Random(int(sys.argv[1]) if sys.argv[1:] else 1)
    with project(CASES) as folder:
        start_up = measure([*COMMAND, "record", "-t", TARGETS[0]], folder).wall
        subprocess.run([*COMMAND, "prune", "--keep", "0"], cwd=folder, capture_output=True, check=True)
        fresh = [*COMMAND, "run", "-t", TARGETS[0], "--trials", str(TRIALS)]
        cut_writing = size = 0
        for _ in range(KILLS):
            started = any(folder.glob("results/runs/*/run.json"))
            command = [*fresh, "--resume", "latest"] if started else fresh
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            time.sleep(chance.uniform(0, start_up * 1.3))
            process.send_signal(signal.SIGKILL)
            if process.wait() != -signal.SIGKILL:
                raise SystemExit(f"the run ended by itself with {process.returncode}; raise TRIALS")
            before, size = size, sum(path.stat().st_size for path in folder.glob("results/runs/*/trials.jsonl"))
            cut_writing += size != before
        measure([*fresh, "--resume", "latest"], folder)
        [path] = folder.glob("results/runs/*/trials.jsonl")
        seen = Counter((trial["case"], trial["trial"]) for trial in map(json.loads, path.read_bytes().splitlines()))
        print(f"{KILLS} kills, {cut_writing} of them while trials were being written")
        print(f"{len(seen):,} of {CASES * TRIALS:,} trials present, {sum(seen.values()) - len(seen)} of them twice")
        sys.exit(len(seen) != CASES * TRIALS or max(seen.values()) != 1)


if __name__ == "__main__":
    main()
