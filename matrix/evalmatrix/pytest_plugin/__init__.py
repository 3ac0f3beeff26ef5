"""The pytest entry point. It imports nothing of evalmatrix until a session asks for suites."""

import os
import re
from pathlib import Path

import pytest

_SIGNS_OF_A_PROJECT = ("evalmatrix.yaml", "evalmatrix.yml", "results/baseline.json", "results/runs/.gitignore")
_SUITE_SUFFIXES = (".yaml", ".yml", ".json")
_SIGNS_OF_A_SUITE = (r"""\bcases["']?\s*:""", r"""\b(user|user_goal|turns|include|from)["']?\s*:""")
_EXPECTS = re.compile(rb"""\bexpect["']?\s*:""")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalmatrix")
    group.addoption("--evalmatrix", action="store_true", help="collect suites, as one test for each case and target")
    group.addoption("--evalmatrix-target", action="append", default=[], metavar="PROVIDER:MODEL", help="repeatable")
    group.addoption("--evalmatrix-trials", metavar="N|auto", help="for each target and case")
    group.addoption("--evalmatrix-against", metavar="TARGET", help="judge the other targets against this one")
    group.addoption("--evalmatrix-max-cost", type=float, metavar="USD", help="never spend more than this")
    group.addoption("--evalmatrix-replay", metavar="RUN", help="use that run's model replies")
    group.addoption("--evalmatrix-reuse", metavar="RUN", help="use that run's replies to identical requests")


def _is_suite(file: Path) -> bool:
    if file.suffix.lower() not in _SUITE_SUFFIXES or not file.is_file():
        return False
    text = file.read_text(encoding="utf-8", errors="replace")
    return all(re.search(sign, text) for sign in _SIGNS_OF_A_SUITE)


def _has_python_tests(folder: Path, config: pytest.Config) -> bool:
    return any(any(folder.rglob(pattern)) for pattern in config.getini("python_files"))


def _is_project(folder: Path) -> bool:
    return any((folder / sign).exists() for sign in _SIGNS_OF_A_PROJECT)


def _holds_suites(path: Path, config: pytest.Config) -> bool:
    """Whether `path` is a suite or a folder of suites. A folder with Python tests counts only in or as a `suites/`."""
    usual_folders = [folder for folder in (path, *path.parents) if folder.name == "suites"]
    if any(_is_project(folder.parent) for folder in usual_folders):
        return True
    if not path.is_dir():
        return _is_suite(path)
    if not usual_folders and _has_python_tests(path, config):
        return False
    return any(map(_is_suite, path.rglob("*")))


def _suites_among_tests(folder: Path) -> list[Path]:
    """Finds suites directly in a folder of Python tests, or in its `suites/`. Deeper files are the tests' data.

    The folder must be inside a project, and not be a project's root.
    """
    if _is_project(folder) or not any(map(_is_project, folder.parents)):
        return []
    found = []
    for file in sorted([*folder.glob("*"), *folder.glob("suites/*")]):
        if _is_suite(file) and _EXPECTS.search(file.read_bytes()):
            found.append(file)
    return found


def _named_suites(config: pytest.Config) -> list[Path]:
    """The files and folders of suites that pytest was pointed at, by its arguments or by `testpaths`."""
    if config.args_source is pytest.Config.ArgsSource.INVOCATION_DIR:
        return []
    named = []
    for argument in config.args:
        path = Path(argument.partition("::")[0]).absolute()
        if _holds_suites(path, config):
            named.append(path.resolve())
        elif path.is_dir():
            named += _suites_among_tests(path.resolve())
    return named


class _SkippedSuites:
    """Reports that `pytest .` ran no suites (they cost money), so that its pass does not seem to cover them."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for folder in self._folders:
            name = os.path.relpath(folder)
            message = f"evalmatrix: the suites in {name} were not run; to run them: pytest {name}"
            terminalreporter.line(message, yellow=True)


def _suite_folders(config: pytest.Config) -> list[Path]:
    """Each `suites/` in the folders that pytest was pointed at, or up to two levels below."""
    found: list[Path] = []
    for argument in config.args:
        for pattern in ("suites", "[!.]*/suites", "[!.]*/[!.]*/suites"):
            found += (folder for folder in Path(argument).glob(pattern) if any(map(_is_suite, folder.rglob("*"))))
    return found


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help or config.option.version:
        return
    asked = any(value for name, value in vars(config.option).items() if name.startswith("evalmatrix"))
    named = _named_suites(config)
    if asked or named:
        from evalmatrix.pytest_plugin.suites import Suites

        config.pluginmanager.register(Suites(config, named), "evalmatrix-suites")
    elif skipped := _suite_folders(config):
        config.pluginmanager.register(_SkippedSuites(skipped), "evalmatrix-skipped-suites")
