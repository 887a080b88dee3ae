"""How a transfer's report reads."""

import sys
from typing import TYPE_CHECKING

import typer

from jobqueue.text import counted, size_in_words, some_of
from jobqueue_replay.times import format_duration
from jobqueue_tools.cli import output

if TYPE_CHECKING:
    from jobqueue_tools.transfer.report import RestoreReport


_NOT_RECONNECTED = {  # by whether a job is still trying, and whether it is then held
    (True, True): "Still trying, and held for review if that fails",
    (True, False): "Still trying, and started again if that fails",
    (False, True): "Could not reconnect, and wait for review",
    (False, False): "Could not reconnect, and start again, as after any restart of a schedd",
}


def finish(report: "RestoreReport", verb: str, past: str, as_json: bool) -> None:
    try:
        render(report, verb, past, as_json=as_json)
        sys.stdout.flush()
    except OSError as error:  # exit 3 would say that nothing was changed
        if report.dry_run:
            raise
        output.silence_stdout()
        output.tell(f"error: it is done, but its report cannot be printed: {error.strerror}")
        raise typer.Exit(output.NO) from None
    has_failed = not all(check.ok for check in report.checks)
    raise typer.Exit(output.CANNOT if has_failed else output.NO if report.needs_review else 0)


def render(report: "RestoreReport", verb: str, past: str, *, as_json: bool) -> None:
    failed = [check for check in report.checks if not check.ok]
    if report.missing_accounts and not failed:
        output.warn(
            [f"these owners have no account there, so their jobs cannot run: {some_of(report.missing_accounts)}"]
        )
    output.warn(report.warnings)
    output.missing_files(report.missing)
    if as_json:
        refusal = {"error": {"code": failed[0].code, "message": failed[0].message}} if failed else {}
        output.document(report.model_dump() | refusal)
    else:
        _render_plan(report)
        where = f"{'in' if verb in ('promote', 'take back') else 'to'} {report.destination}"
        what = f"{format_contents(report.jobs, report.files, report.file_bytes)} {where}"
        if failed:
            output.say(f"Would refuse to {verb} {what}.")
        elif report.already_there:
            output.say(f"{report.destination} holds this queue already.")
        else:
            did = f"Would {verb}" if report.dry_run else past
            position = format_position(report.position, report.reached)
            output.say(f"{did} {what}, from {position}{output.but_for(report.missing)}.")
        if report.set_aside:
            output.say(f"What was in the way is in {report.set_aside}.")
        if report.shut_out:
            output.say(f"No longer the primary: {some_of(report.shut_out, 4)}.")
        if unfinished := getattr(report, "unfinished", None):
            output.say(f"It is promoted, but {unfinished}")
        if report.retired:
            output.say(f"The source is fenced, and its log is now {report.retired}.")
        if report.not_retired:
            output.say(
                f"THE SOURCE IS NOT RETIRED. Unless it is fenced, its jobs could run twice: {report.not_retired}"
            )
        if report.lives_at and not failed:
            output.say(fenced_copy(report.destination, report.lives_at))
        reconnected = getattr(report, "reconnected", None)
        if reconnected is not None:
            _render_reconnects(report, reconnected)
        if report.has_held or report.lost or getattr(report, "out_of_touch", None):
            output.say(output.see_review(report.destination))


def _render_reconnects(report: "RestoreReport", reconnected: list[str]) -> None:
    pause, done = format_duration(getattr(report, "pause_s", 0)), set(reconnected)
    output.say(f"The schedd answers, after a pause of {pause}.")
    trying, held = set(getattr(report, "still_trying", ())), set(getattr(report, "out_of_touch", ()))
    so_far = " so far. A job that began or ended in the outage can take minutes" if trying else ""
    output.say(f"{len(reconnected):,} of {len(report.reconnecting):,} running jobs reconnected{so_far}.")
    for (is_trying, is_held), told in _NOT_RECONNECTED.items():
        others = (job for job in report.reconnecting if job not in done)
        if jobs := [job for job in others if (job in trying, job in held) == (is_trying, is_held)]:
            output.say(f"{told}: {some_of(jobs)}", rest="  ")


def fenced_copy(spool: str, lives_at: str) -> str:
    return (
        f"THE COPY IS FENCED, since the queue lives at {lives_at}. To make it the one that counts, stop and fence that "
        f"one, and run `jobqueue unfence {spool}`."
    )


def _render_plan(report: "RestoreReport") -> None:
    from jobqueue_tools.transfer.planning import HAS_ACCOUNTS

    for check in report.checks if report.dry_run else ():
        is_waived = check.name == HAS_ACCOUNTS and report.missing_accounts
        mark = "FAILED" if not check.ok else "waived" if is_waived else "ok"
        output.say(check.name if check.ok else f"{check.name}: {check.message}", first=f"{mark:8}")
    for change in report.changes:
        output.say(f"{change.kind}: {counted(change.count, 'change')}, such as {change.example}", rest="  ")
    if report.reconnecting:
        left = (
            f"the shortest lease has {format_duration(report.lease_left_s)} left"
            if report.lease_left_s
            else "by the copy, a lease has run out"
        )
        output.say(f"Running jobs that can reconnect ({left}): {some_of(report.reconnecting)}", rest="  ")
    if report.window_s:
        output.say(
            f"What the old schedd did in the last {format_duration(report.window_s)} may be lost. "
            f"New clusters start at {report.next_cluster}.",
            rest="  ",
        )
    if report.is_taken_as_latest:
        output.say("The copy is of a stopped schedd, and is taken as the latest: nothing shows that it ran again.")
    if report.lost:
        output.say(f"Jobs that are lost, and in no queue: {some_of(report.lost, 20)}", rest="  ")
    held, reconnecting = set(report.held), set(report.reconnecting)
    outcomes = {
        "are on hold": [job for job in report.unverified if job in held],
        "are not on hold": [job for job in report.unverified if job not in held and job not in reconnecting],
    }
    for outcome, jobs in (item for item in outcomes.items() if item[1]):
        output.say(f"Jobs that may have run in that time, and {outcome}: {some_of(jobs, 20)}", rest="  ")
    if report.restarted:
        output.say(f"Running jobs that will start again: {some_of(report.restarted)}", rest="  ")
    if report.rerun:
        outcome = "are on hold" if set(report.rerun) <= set(report.held) else "will run again"
        output.say(f"Jobs that have finished or left since, and {outcome}: {some_of(report.rerun, 20)}", rest="  ")
    told = {*report.rerun, *report.unverified}
    if others := [job for job in report.held if job not in told]:
        output.say(f"Other jobs that are on hold, with the reason in their ads: {some_of(others, 20)}", rest="  ")
    if report.placed_outside:
        output.say(f"Files that go outside the spool: {some_of(report.placed_outside)}", rest="  ")
    if report.needed_paths:
        missing = set(report.missing_paths)
        print(
            f"Jobs need {counted(len(report.needed_paths), 'path')} outside the spool; {len(missing):,} missing there:"
        )
        for path in sorted(report.needed_paths, key=lambda path: path not in missing)[:10]:
            output.say(path, first="  missing  " if path in missing else "  present  ")
        if len(report.needed_paths) > 10:
            print("  --json lists the rest.")


def format_contents(jobs: int, files: int, size: int) -> str:
    return f"{counted(jobs, 'job')} and {counted(files, 'file')} ({size_in_words(size)})"


def format_position(position: dict[str, int], reached: dict[str, object] | None = None) -> str:
    when = (
        f" (last commit {'about ' if reached['estimated'] else ''}{reached['time']})"
        if reached and reached["time"]
        else ""
    )
    return f"position {position['generation']}:{position['offset']}{when}"
