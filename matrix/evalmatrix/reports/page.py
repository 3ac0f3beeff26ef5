"""The HTML report: one file that needs no network. The template, the styles and the scripts are in `web/`."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from evalmatrix.base.text import clip, plural, printable
from evalmatrix.reports import figures, wording
from evalmatrix.reports.commands import Commands
from evalmatrix.reports.page_data import PageData
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import Summary, TargetSummary

STYLES = ("base.css", "overview.css", "cases.css")
SCRIPTS = (
    "base.js",
    "data.js",
    "address.js",
    "charts.js",
    "search.js",
    "cases.js",
    "causes.js",
    "trace.js",
    "dialog.js",
    "navigation.js",
)
HEAT = (0.9999, 0.9, 0.7, 0.4, 0.0)  # the least pass rate of each shade


def _asset(*names: str) -> str:
    return "\n".join((files(__package__) / "web" / name).read_text(encoding="utf-8") for name in names)


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


def _split_lead(reason: str) -> tuple[str, str]:
    """A long reason's first clause, and the rest, which the page folds away."""
    match = (
        re.fullmatch(r"(.{12,110}?[:;](?![^(]*\))|.{12,120}?\),|.{12,90}) (.+)", reason) if len(reason) > 130 else None
    )
    return (match[1], match[2]) if match else (reason, "")


def _heat(rate: float | None) -> str:
    return "none" if rate is None else str(next(shade for shade, least in enumerate(HEAT) if rate >= least))


def _against_baseline(summary: Summary) -> TargetSummary | None:
    """A candidate, whose reference figures stand for an `--against` target that is not in the run."""
    if summary.against is None or summary.against in summary.targets:
        return None
    return next((target for target in summary.targets.values() if target.reference), None)


def render(summary: Summary, run: StoredRun, store: Store) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_inert, trim_blocks=True, lstrip_blocks=True
    )
    shapes = (figures.percent, figures.between, figures.points, figures.relative, figures.amount, figures.duration)
    for function in (*shapes, figures.money, plural, clip, wording.capitalized):
        environment.filters[function.__name__] = function
    environment.filters.update(heat=_heat, split_lead=_split_lead)
    data, script = PageData(summary, run, store, Commands(summary)), _asset(*SCRIPTS)
    return environment.from_string(_asset("page.html")).render(
        summary=summary,
        wording=wording,
        saved=_against_baseline(summary),
        trials=sum(target.metrics.trials for target in summary.targets.values()),
        data=data,
        json=Markup(data.encoded()),
        style=Markup(_asset(*STYLES)),
        script=Markup(script),
        script_digest=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
