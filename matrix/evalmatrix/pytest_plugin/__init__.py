"""The pytest entry point. It imports nothing of evalmatrix until a session asks for suites."""

from pathlib import Path

import pytest

_SIGNS_OF_A_PROJECT = ("evalmatrix.yaml", "evalmatrix.yml", "results/baseline.json", "results/runs/.gitignore")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalmatrix")
    group.addoption("--evalmatrix", action="store_true", help="collect suites, as one test for each case and target")
    group.addoption("--evalmatrix-target", action="append", default=[], metavar="PROVIDER:MODEL", help="repeatable")
    group.addoption("--evalmatrix-trials", metavar="N|auto", help="for each target and case")
    group.addoption("--evalmatrix-against", metavar="TARGET", help="judge the other targets against this one")
    group.addoption("--evalmatrix-max-cost", type=float, metavar="USD", help="never spend more than this")
    group.addoption("--evalmatrix-replay", metavar="RUN", help="use that run's model replies")


def _names_suites(argument: str) -> bool:
    path = Path(argument.partition("::")[0]).absolute()
    folders = (each for each in (path, *path.parents) if each.name == "suites")
    return any((each.parent / sign).exists() for each in folders for sign in _SIGNS_OF_A_PROJECT)


def pytest_configure(config: pytest.Config) -> None:
    asked = any(value for name, value in vars(config.option).items() if name.startswith("evalmatrix"))
    named = config.args_source is pytest.Config.ArgsSource.ARGS and any(map(_names_suites, config.args))
    if asked or named:
        from evalmatrix.pytest_plugin.suites import Suites

        config.pluginmanager.register(Suites(config), "evalmatrix-suites")
