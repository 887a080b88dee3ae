"""review."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.reviewing.report import Case, ReviewReport

_MOST_EVIDENCE = 10


def review(
    spool: Annotated[
        str | None,
        Argument(metavar="[SPOOL]", help="A spool directory. By default, the local HTCondor's.", show_default=False),
    ] = None,
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    why: Annotated[
        list[str] | None,
        Option(metavar="CAUSE", help="Only jobs that wait for this cause, such as finished. Repeatable."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Settle every job that waits.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Release them, although they may have run.")] = False,
    finished: Annotated[bool, Option("--finished", help="Take them out of the queue, as having run.")] = False,
    letters: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write a letter OWNER.txt for each owner there.", readable=False)
    ] = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Show and settle the jobs that jobqueue has held.

    It works on a stopped spool, and on a running schedd through the site's own tools. Exits 1 while any job waits.

    \b
    Example:
      jobqueue review /var/lib/condor/spool --why finished --finished
    """
    from jobqueue_tools.reviewing.review import review

    first, names = options.source_and_names(spool, jobs)
    where, log = options.given_or_local(first, log)
    report = review(
        where,
        names,
        constraint=options.all_of(constraint),
        why=why or (),
        all=everything,
        rerun=rerun,
        finished=finished,
        letters=letters,
        assume_stopped=assume_stopped,
        log=log,
        dry_run=dry_run,
    )
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        _render(report, is_listing=not (rerun or finished or letters))
    raise typer.Exit(output.NO if report.waiting else 0)


def _render(report: "ReviewReport", *, is_listing: bool) -> None:
    for ids, would, did in (
        (report.released, "Would release", "Released"),
        (report.held_as_before, "Would go back to their earlier holds", "Back on their earlier holds"),
        (report.finished, "Would take as finished", "Taken as finished"),
    ):
        if ids:
            output.say(f"{would if report.dry_run else did}: {some_of(ids, 20)}", rest="  ")
    if report.new_ids:
        output.say(f"New ids: {some_of([f'{old} -> {new}' for old, new in report.new_ids.items()], 20)}", rest="  ")
    if report.letters:
        did = "Would write" if report.dry_run else "Wrote"
        output.say(f"{did} {counted(len(report.letters), 'letter')}: {some_of(report.letters, 4)}", rest="  ")
    output.by_reason("NOT SETTLED:", ((one.job, one.reason) for one in report.not_settled))
    if is_listing:
        _render_cases(report.jobs)
        if report.lost:
            output.say(f"Lost, and in no queue: {some_of(report.lost, 20)}", rest="  ")
    if report.reconnecting:
        trying = some_of(report.reconnecting)
        output.say(f"These jobs are still trying to reconnect, and are held if they cannot: {trying}", rest="  ")
        output.say("So run `jobqueue review` again in a few minutes.")
    left = f"{counted(report.waiting, 'job')} waiting" if report.waiting else "No job is waiting"
    output.say(f"{left} for review{' after that' if report.dry_run else ''}.")


def _render_cases(cases: list["Case"]) -> None:
    by_cause = defaultdict[str, list["Case"]](list)
    for case in cases:
        by_cause[case.why].append(case)
    for cause, some in by_cause.items():
        owners = sorted({case.owner or "?" for case in some})
        output.say(f"{cause}: {counted(len(some), 'job')} of {some_of(owners)}", rest="  ")
        by_evidence = defaultdict[str, list[str]](list)
        for case in some:
            by_evidence[case.evidence].append(case.job)
        for evidence, jobs in list(by_evidence.items())[:_MOST_EVIDENCE]:
            output.say(f"{some_of(jobs)}: {evidence}", first="  ", rest="      ")
        if len(by_evidence) > _MOST_EVIDENCE:
            print("  --json lists the rest.")
        output.say(some[0].advice, first="  Advice: ")
        print()
