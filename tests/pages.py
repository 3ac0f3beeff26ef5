"""Follows a page of the manual as a reader would.

- A block after a line "`path`:" is a file. A `diff` block there is an edit to that file.
- In a `console` block, each line that starts with "$ " is run, and exits 0 unless it says "# exits N". The lines under it
  are its standard output, or its error; a line "..." stands for lines left out. With no lines, the output is not checked.
- An `sh` block is not run, since it needs a key or the reader's own files.
- A page that links to "the tutorial's agent" starts with that `app.py`.
"""

import difflib
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
BLOCK = re.compile(r"(?:^`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
OMISSION = re.compile(r"^\.\.\.\n", re.MULTILINE)
PROGRAMS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
CHANGING = {
    r"\d{8}-\d{6}-[0-9a-f]+": "RUN",
    r"\d{4}-\d\d-\d\d \d\d:\d\d( UTC)?": "DATE",
    r"<?\d[\d.,]* ?m?s\b( +[+-]?[\d,]+%)?": "TIME",
    r"\[redacted:\w+\]": "HASH",
    r"-{4,}": "RULE",
    r"\s+": " ",  # a time's width moves columns and line breaks
}


@dataclass
class Output:
    command: str
    shown: str
    printed: str
    start: int
    """Where `shown` stands in the page."""

    def is_current(self):
        if not self.shown:
            return True
        parts = [re.escape(_masked(part)) for part in OMISSION.split(self.shown)]
        return re.fullmatch(".*".join(parts), _masked(self.printed)) is not None

    def renewed(self):
        """What was printed, cut where the page cuts it: at the lines most like each shown part's first and last."""
        parts = OMISSION.split(self.shown)
        lines = self.printed.splitlines(keepends=True)
        for number, part in enumerate(parts):
            if not part:
                continue
            shown = part.splitlines()
            if number > 0:
                lines = lines[_most_like(shown[0], lines) :]
            end = len(lines) if number == len(parts) - 1 else _most_like(shown[-1], lines) + 1
            parts[number], lines = "".join(lines[:end]), lines[end:]
        return "...\n".join(parts)


def _masked(text):
    for pattern, mask in CHANGING.items():
        text = re.sub(pattern, mask, text)
    return text.strip()


def _most_like(wanted, lines):
    likeness = [difflib.SequenceMatcher(None, _masked(wanted), _masked(line)).ratio() for line in lines]
    return likeness.index(max(likeness)) if likeness else 0


def _edit(path, diff):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{path.name} does not hold, once:\n{old}"
    path.write_text(text.replace(old, new), encoding="utf-8")


def _run(em, line):
    program, *arguments = shlex.split(line, comments=True)
    said = re.search(r"# exits (\d)", line)
    code = int(said[1]) if said else 0
    if program == "evalmatrix":
        done = em(*arguments, exits=code)
    else:
        done = subprocess.run([*PROGRAMS[program], *arguments], capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
    return done.stdout or done.stderr


def _write(em, name, language, text):
    if language == "diff":
        _edit(em.root / name, text)
    else:
        em.write(name, text)


def follow(em, page):
    """Writes the files of the page's text and runs its commands, in order."""
    if "[the tutorial's agent]" in page:
        for name, language, text in BLOCK.findall(TUTORIAL.read_text(encoding="utf-8")):
            if name == "app.py":
                _write(em, name, language, text)
    outputs = []
    for block in BLOCK.finditer(page):
        name, language, text = block.groups()
        if name:
            _write(em, name, language, text)
        elif language == "console":
            for command in COMMAND.finditer(text):
                line, shown = command.groups()
                outputs.append(Output(line, shown, _run(em, line), block.start(3) + command.start(2)))
    return outputs


def renew(page, stale):
    """The page's text with these outputs as they are printed now."""
    for output in reversed(stale):
        page = page[: output.start] + output.renewed() + page[output.start + len(output.shown) :]
    return page
