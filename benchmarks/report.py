"""Measure the reports on large made-up runs: `PYTHONPATH=tests python benchmarks/report.py [SHAPE...]`."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product, starmap
from pathlib import Path

from playwright.sync_api import sync_playwright

import builders
from evalmatrix.suites.schema.classes import CLASSES
from evalmatrix.transcript import Problem
from reports import samples

# targets, cases, trials, tool calls a trial, bytes a tool result
SHAPES = {
    "few-cases": (5, 100, 100, 4, 500),
    "many-cases": (2, 6000, 5, 4, 500),
    "many-cells": (9, 6000, 1, 4, 500),
    "long-traces": (2, 20, 5, 50, 100_000),
}


def make(root, targets, cases, trials, calls, size):
    """No two texts are alike, and a fifth of the trials of every target but the first fail, for one of 40 causes."""
    dice = random.Random(0)
    names = [f"local:model-{number}" for number in range(targets)]
    infos = {f"a-case-of-the-suite-{number}": builders.case_info(kind=CLASSES[number % 7]) for number in range(cases)}

    def trial(target, case, number):
        steps = [samples.call(f"tool_{at}", dice.randbytes(size // 2).hex(), key=dice.random()) for at in range(calls)]
        outcome, problems = "p", ()
        if target != names[0] and dice.random() < 0.2:
            outcome, steps = "f", steps[1:]
            problems = (Problem("calls", f"got {dice.randbytes(60).hex()}", f"skips tool_{dice.randrange(40)}", 3),)
        transcript = samples.turn(*steps, answer=dice.randbytes(100).hex())
        seconds = dice.lognormvariate(0, 0.5)
        fields = {"transcript": transcript, "model_seconds": seconds, "problems": problems}
        return builders.row(case, number, outcome, target, **fields)

    rows = starmap(trial, product(names, infos, range(1, trials + 1)))
    return builders.store(root, builders.manifest(infos, names, trials=trials, against=names[0]), rows)


def timed(root, *arguments):
    """Seconds and peak memory of one command."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "evalmatrix", *arguments], cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s ({cpu:.1f} CPU), {usage.ru_maxrss // 1024} MB"


def usable(page_file):
    """Seconds from opening the file to seeing a trace, and how many traces the page holds."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(page_file.as_uri())
        page.locator(".cause a").first.click()
        page.locator(".trace").wait_for()
        seconds = time.perf_counter() - start
        _, _, held = page.inner_text("#coverage").partition("this page holds ")
        return f"{seconds:.1f} s; {held or 'every trace'}"


def megabytes(path):
    return f"{path.stat().st_size / 1e6:,.1f} MB"


def measure(root, shape):
    run = make(root, *SHAPES[shape])
    print(f"{shape}: {megabytes(run.folder / 'trials.jsonl')} stored")
    print("  compare       ", timed(root, "compare"))
    print("  compare --html", timed(root, "compare", "--html", "report.html"))
    print("  page          ", megabytes(root / "report.html"), usable(root / "report.html"))
    other_files = timed(root, "compare", "--json", "r.json", "--junit", "r.xml", "--markdown", "r.md")
    print("  other files   ", other_files, "JSON", megabytes(root / "r.json"))
    print("  show          ", timed(root, "show", "a-case-of-the-suite-1"))
    print("  history       ", timed(root, "history"), "then", timed(root, "history"))
    print("  export        ", timed(root, "export"), flush=True)


if __name__ == "__main__":
    for shape in sys.argv[1:] or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), shape)
