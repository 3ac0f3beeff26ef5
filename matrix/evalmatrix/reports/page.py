"""The HTML report: one file that needs no network. The templates, the styles and the scripts are in `web/`."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from evalmatrix.base.text import clip, plural, printable
from evalmatrix.reports import figures, overview, wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.page_data import PageData
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import Summary

STYLES = ("base.css", "verdict.css", "tradeoffs.css", "cases.css", "dialog.css")
SCRIPTS = (
    "base.js",
    "data.js",
    "address.js",
    "charts.js",
    "search.js",
    "cases.js",
    "causes.js",
    "trace.js",
    "setup.js",
    "dialog.js",
    "navigation.js",
)
HEAT = (0.9999, 0.9, 0.7, 0.4, 0.0)  # the least pass rate of each shade


def render(summary: Summary, run: StoredRun, store: Store, baseline: str | None = None) -> str:
    commands = ShellCommands(summary, baseline)
    data = PageData(summary, run, store, commands)
    script = _asset(*SCRIPTS)
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _environment().get_template("page.html")
    return template.render(
        summary=summary,
        targets=wording.ordered(summary),
        rows=overview.matrix(summary),
        edits=overview.edits(summary),
        next_steps=overview.next_steps(summary, commands),
        trials=sum(target.metrics.trials for target in summary.targets.values()),
        missing=sum(target.metrics.missing for target in summary.targets.values()),
        data=data,
        json=Markup(data.encoded()),
        style=Markup(_asset(*STYLES)),
        script=Markup(script),
        script_digest=Markup(script_digest),
    )


def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, overview=overview)
    environment.filters.update(
        amount=figures.amount,
        between=figures.between,
        duration=figures.duration,
        money=figures.money,
        percent=figures.percent,
        relative=figures.relative,
        capitalized=wording.capitalized,
        clip=clip,
        plural=plural,
        heat=_heat,
    )
    return environment


def _asset(*names: str) -> str:
    folder = files(__package__) / "web"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


def _heat(cell: overview.MatrixCell) -> str:
    """Returns a cell's colour class. A cell with missing trials, or only errors, is "incomplete"."""
    rate = cell.metrics.pass_rate
    if cell.metrics.missing or 0 < cell.metrics.errors == cell.metrics.trials:
        return "incomplete"
    if rate is None:
        return "none"
    shades_above = [least for least in HEAT if rate < least]
    return str(len(shades_above))
