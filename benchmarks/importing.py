"""Peak memory and CPU time of `evalmatrix import` as the number of conversations grows.

python benchmarks/importing.py [LARGEST]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

TOOLS = ("order_read", "orders_list", "policy_search", "refund", "handoff", "credit")


def conversation(number: int) -> list[dict[str, Any]]:
    """Up to eight calls at random, so that the number of tool sequences grows too."""
    chance = random.Random(number)
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Where is order AB-{number}?"}]
    for index in range(min(int(chance.expovariate(0.4)), 8)):
        function = {"name": chance.choice(TOOLS), "arguments": json.dumps({"order_id": f"AB-{number}"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{index}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"c{index}", "content": '{"state": "shipped"}'})
    return [*messages, {"role": "assistant", "content": "It has shipped."}]


def requests(count: int) -> Iterator[str]:
    for number in range(count):
        yield json.dumps({"messages": conversation(number)})


def generations(count: int) -> Iterator[str]:
    """Langfuse's rows, one for each model call."""
    for number in range(count):
        messages = conversation(number)
        for index in range(1, len(messages), 2):
            ids = {"id": f"{number}-{index}", "traceId": str(number), "startTime": f"{index:02}"}
            yield json.dumps(ids | {"type": "GENERATION", "input": messages[:index], "output": messages[index]})


def as_lines(records: Iterable[str]) -> Iterator[str]:
    for record in records:
        yield record + "\n"


def as_list(records: Iterable[str]) -> Iterator[str]:
    separator = "["
    for record in records:
        yield separator + record
        separator = ","
    yield "]"


FORMS: dict[str, Callable[[int], Iterator[str]]] = {
    "requests, JSON Lines": lambda count: as_lines(requests(count)),
    "requests, one JSON list": lambda count: as_list(requests(count)),
    "Langfuse generations": lambda count: as_lines(generations(count)),
}


def measure(form: str, count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.json")
        with log.open("w", encoding="utf-8") as file:
            file.writelines(FORMS[form](count))
        command = [sys.executable, "-m", "evalmatrix", "import", log.name]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"the import of {form} failed")
        size = log.stat().st_size / 2**20
    cpu = usage.ru_utime + usage.ru_stime
    return f"{form:<26}{count:>9,}{size:>8.0f} MiB{usage.ru_maxrss / 1024:>8.0f} MiB{cpu:>8.1f} s"


if __name__ == "__main__":
    largest = int(sys.argv[1]) if sys.argv[1:] else 100_000
    print(f"{'':<26}{'logs':>9}{'file':>12}{'memory':>12}{'CPU':>10}")
    for name in FORMS:
        for logs in (largest // 10, largest):
            print(measure(name, logs), flush=True)
