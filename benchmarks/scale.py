"""CPU time of every command, the Python API and the pytest plugin as their input grows; and memory as a run grows.

python benchmarks/scale.py [cases] [turns] [features] [memory]
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from features import FEATURES, Build
from harness import COMMAND, TARGETS, Measure, measure, project
from tabulate import tabulate

API = [sys.executable, "-c", "import evalmatrix; assert evalmatrix.evaluate()"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--evalmatrix"]
INTERFACES = {
    "`run`": [*COMMAND, "run"],
    "report page": [*COMMAND, "compare", "--html", "r.html"],
    "`--replay`": [*COMMAND, "run", "--replay", "latest"],
    "`audit`": [*COMMAND, "audit"],
    "Python API": API,
    "pytest": PYTEST,
}


def everything(folder: Path) -> Iterator[tuple[str, Measure]]:
    def command(line: str, **options: object) -> Measure:
        return measure([*COMMAND, *line.split()], folder, **options)

    yield "record", command(f"record -t {TARGETS[0]}")
    yield "validate", command("validate")
    yield "audit", command("audit")
    yield "run --dry-run", command("run --dry-run")
    yield "run", command("run")
    yield "run --resume", command("run --resume latest")
    yield "baseline save", command("baseline save")
    yield "compare", command("compare")
    yield "compare, 3 CI reports", command("compare --json r.json --junit r.xml --markdown r.md")
    yield "compare --html", command("compare --html r.html")
    yield "show", command("show case-0")
    yield "export", command("export")
    yield "export --format csv", command("export --format csv")
    command(f"export -t {TARGETS[0]}", into="log.jsonl")
    yield "import", command("import log.jsonl --all")
    (folder / "suites/log.yaml").unlink()
    yield "derive", command("derive")
    (folder / "suites/shop.derived.yaml").unlink()
    yield "rescore", command("rescore")
    yield "run --replay", command("run --replay latest")
    yield "history", command("history")
    yield "prune", command("prune --keep 1")
    yield "run --trials auto", command("run --trials auto")
    yield "Python API", measure(API, folder)
    yield "pytest", measure(PYTEST, folder)
    shutil.rmtree(folder / "results/runs")
    for shard in ("1/2", "2/2"):
        command(f"run --shard {shard}", exits=(3,))
    (folder / "results/runs").rename(folder / "shards")
    yield "merge", command("merge shards")
    stored = sum(path.stat().st_size for path in folder.glob("results/runs/*/*"))
    yield "(stored MB)", Measure(stored / 1e6, 0, 0)


def growth(unit: str, sizes: dict[int, dict[str, int]]) -> None:
    columns = []
    for shape in sizes.values():
        with project(**shape) as folder:
            columns.append(dict(everything(folder)))
    rows = [
        (
            name,
            *(f"{column[name].cpu:.2f}" for column in columns),
            f"{columns[-1][name].cpu / columns[-2][name].cpu:.1f}",
        )
        for name in columns[0]
    ]
    headers = ("CPU seconds", *(f"{size:,} {unit}" for size in sizes), "last step, times")
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)


def interfaces(build: Build, cases: int) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suites").mkdir()
        (folder / "evalmatrix.yaml").write_text(json.dumps({"targets": TARGETS[0], "trials": 1}))
        build(folder, cases)
        exits = {"`audit`": (0, 1)}  # it finds the drafts of an import too weak
        return [measure(command, folder, exits.get(name, (0,))).cpu for name, command in INTERFACES.items()]


def features(usual: int = 50) -> None:
    print(f"| CPU seconds, {usual} / {10 * usual} cases | {' | '.join(INTERFACES)} |\n|---{'|--:' * len(INTERFACES)}|")
    for name, build in FEATURES.items():
        pairs = zip(interfaces(build, usual), interfaces(build, 10 * usual), strict=True)
        print(f"| {name} |", *(f"{small:.1f} / {large:.1f} |" for small, large in pairs), flush=True)


def memory() -> None:
    with project(1000) as folder:
        measure([*COMMAND, "record", "-t", TARGETS[0]], folder)
        for trials in (1, 34):
            run = measure([*COMMAND, "run", "--trials", str(trials)], folder)
            print(f"{3000 * trials:,} trials: {run.mib:.0f} MiB", flush=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["cases", "turns", "features", "memory"]
    if "cases" in parts:
        growth("cases", {size: {"cases": size} for size in (60, 600, 6000)})
    if "turns" in parts:
        growth("turns", {size: {"cases": 2, "turns": size, "result_bytes": 100_000} for size in (5, 50)})
    if "features" in parts:
        features()
    if "memory" in parts:
        memory()
