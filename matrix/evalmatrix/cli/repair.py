from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports
from evalmatrix.cli.output import EXIT_CODES, note, say
from evalmatrix.cli.run import case_options, execute
from evalmatrix.errors import InputError, RunStopped

if TYPE_CHECKING:
    from evalmatrix.repair.plan import RepairPlan
    from evalmatrix.repair.search import Outcome
    from evalmatrix.store.runs import StoredRun


def _announcement(plan: "RepairPlan") -> str:
    from evalmatrix.base.text import dollars, plural, points
    from evalmatrix.repair.split import provable_gain

    search, held_out = map(len, plan.halves)
    low, high = plan.estimate(high=False), plan.estimate(high=True)
    cost = "at an unknown cost"
    if low.cost is not None and high.cost is not None:
        cost = f"for {dollars(low.cost)} to {dollars(high.cost)}"
    proposer = plan.proposer.name if plan.proposer else "the simulated judge, from a script"
    gain = points(round(provable_gain(held_out, plan.proof_trials), 2))
    return (
        f"Repairing {plan.candidate.name} against {plan.against}, in at most {plural(plan.rounds, 'round')}.\n"
        f"Texts are proposed by {proposer}.\n"
        f"{search} cases are for the search; {held_out} are set aside, and can detect a gain of about {gain}.\n"
        f"It takes {low.trials:,} to {high.trials:,} trials {cost}, and more if the verdict is in doubt.\n"
        f"--max-cost stops it at {dollars(plan.options['max_cost'] or 0)}."
    )


def _refuse_low_cap(plan: "RepairPlan", cap: float) -> None:
    from evalmatrix.base.text import dollars

    least = plan.estimate(high=False).cost
    if least and least > cap:
        raise InputError(
            f"--max-cost {dollars(cap)} cannot pay for one round and a proof, about {dollars(least)}; raise it"
        )


def _say_proof(plan: "RepairPlan", proof: "StoredRun") -> None:
    from evalmatrix.api.result import gated
    from evalmatrix.base.text import percent, tabled_cost

    targets = gated(plan.project, proof, None, None).summary.targets
    say(
        f"On fresh trials of the {len(plan.halves.held_out)} cases that the search never saw (run {proof.manifest.id}):"
    )
    for label, name in (("without the text", plan.candidate.name), ("with the text", plan.repaired)):
        metrics = targets[name].metrics
        cost = "an unknown cost" if metrics.list_cost_per_trial is None else tabled_cost(metrics.list_cost_per_trial)
        passes = f"{percent(metrics.pass_rate or 0)} pass ({metrics.passed:,} of {metrics.trials:,})"
        say(f"  {label + ':':17} {passes}, {metrics.violations:,} unsafe, {cost} a trial")


def _write_and_say(plan: "RepairPlan", outcome: "Outcome") -> None:
    from evalmatrix.base.files import replace_file, shown
    from evalmatrix.yamlfiles.writing import to_yaml

    if outcome.proof:
        _say_proof(plan, outcome.proof)
    if not outcome.text:
        say(f"No repair: {outcome.why_not}. Nothing was written.\n")
        return
    text = plan.with_text(outcome.text).appended
    path = plan.project.root / plan.prompt_file
    path.parent.mkdir(exist_ok=True)
    replace_file(path, f"{text}\n".encode())
    say(f"The gain is proven, with no new safety violation. Wrote {shown(path)}:\n\n{indent(text, '  ')}\n")
    entry = to_yaml(plan.model_entry(), "").decode()
    say(f"Read it, then add this to providers/{plan.candidate.provider}.yaml:\n\n{indent(entry, '  ')}")


@click.command()
@case_options
@click.option("--rounds", type=click.IntRange(1, 100), metavar="N", help="Texts to try.  [default: 8]")
@click.option("--trials", type=click.IntRange(1, 10_000), metavar="N", help="Trials a case in the proof.  [default: 5]")
@click.option("--dry-run", is_flag=True, help="Print trials, calls and a cost range; send nothing.")
@gate_options
def repair(suites: tuple[str, ...], rounds: int | None, dry_run: bool, **options: Any) -> None:
    """Search for a prompt addition that fixes a failing model.

    Needs -t CANDIDATE, --against TARGET and --max-cost USD. The judge's model proposes texts from half of the cases.
    The best is written to prompts/ only if its gain is proven on the other half. The exit code is the gate's verdict
    against TARGET. If it is stopped, the same command continues.
    """
    from asyncio import CancelledError

    from evalmatrix.api.result import gated
    from evalmatrix.base.text import dollars, plural
    from evalmatrix.repair.plan import ROUNDS, RepairPlan
    from evalmatrix.repair.search import Repair
    from evalmatrix.repair.steps import Steps
    from evalmatrix.run.project import Project

    reports = take_reports(options)
    if not options["against"] or options["max_cost"] is None:
        raise InputError("repair needs --against, the model to match, and --max-cost, the most to spend in USD")
    plan = RepairPlan(Project.around(), suites, options, rounds or ROUNDS)  # type: ignore[arg-type]
    if dry_run:
        say(f"{_announcement(plan)} Nothing was sent.")
        return
    if problems := plan.missing_credentials():
        raise InputError(*problems)
    steps = Steps(plan, execute)
    if not steps.continues:
        _refuse_low_cap(plan, steps.cap)
    note(_announcement(plan))
    if steps.continues:
        note("Continuing a repair that was stopped: what it has paid for is used again.")
    try:
        outcome = Repair(plan, steps, note).run()
    except (RunStopped, KeyboardInterrupt, CancelledError) as stop:
        note(f"The repair stopped after {dollars(steps.spent)}: {str(stop) or 'it was interrupted'}.")
        note("To continue, run the same command again.")
        raise click.exceptions.Exit(EXIT_CODES["undecided"]) from None
    note(f"The repair took {plural(steps.trials, 'trial')}; this command spent {dollars(steps.spent)}.\n")
    _write_and_say(plan, outcome)
    steps.finish()
    conclude(gated(plan.project, outcome.last, plan.baseline, None), reports)
