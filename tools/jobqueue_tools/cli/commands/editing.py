"""The commands that change a stopped spool, or a shared store's."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jobqueue.classad.values import Expr
from jobqueue.errors import InvalidValueError
from jobqueue.spool.host import locate
from jobqueue.store.open_log import KEEP_GENERATIONS
from jobqueue.text import counted, size_in_words, some_of
from jobqueue_tools.cli import options, output
from jobqueue_tools.editing import compact as compacting
from jobqueue_tools.editing import jobs as editing
from jobqueue_tools.editing.target import Outcome, Target

_Jobs = Annotated[list[str] | None, Argument(metavar="[JOB]...", help="Jobs (12.0) or clusters (12).")]
_Reason = Annotated[str, Option(metavar="TEXT", help="The reason, which is kept with each job.")]


def submit(
    spool: options.Spool,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A submit file, or what condor_submit -dry-run writes.", readable=False),
    ] = None,
    ads: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Job ads as condor_q or condor_history prints them, in any form; - is standard input.",
            readable=False,
        ),
    ] = None,
    owner: Annotated[
        str | None, Option(metavar="NAME", help="Whose jobs those of a submit file are. Root must say.")
    ] = None,
    json_expressions: Annotated[
        bool, Option("--json-expressions", help='Take "/Expr(...)/" for an expression, in JSON that went through jq.')
    ] = False,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Add jobs from a submit file, or from a file of ads.

    A submit file is read as its owner, in the current folder. Each ad needs Owner and Cmd; neighbouring ads with one
    ClusterId stay one cluster, and what an ad says of an earlier run is dropped. A directory that is new or empty
    becomes a spool.

    \b
    Example:
      jobqueue submit /var/lib/condor/spool --ads jobs.ads
    """
    from jobqueue_tools.editing.submit import submit_ads, submit_description

    target = Target(locate(spool, log), assume_stopped, dry_run)
    if ads and not file:
        outcome = submit_ads(target, ads, owner, json_expressions=json_expressions)
    elif file and not ads:
        outcome = submit_description(target, file, owner)
    else:
        raise InvalidValueError("give either a submit file, or --ads FILE")
    _render("submit", "Submitted", outcome, dry_run, as_json)
    if outcome.dropped_attributes and not as_json:
        output.say(", ".join(outcome.dropped_attributes), first="Dropped, as the state of an earlier run: ", rest="  ")


def hold(
    spool: options.Spool,
    jobs: _Jobs = None,
    constraint: options.Constraints = None,
    reason: _Reason = "via jobqueue hold",
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Put jobs on hold.

    Naming a cluster also pauses its factory.

    \b
    Example:
      jobqueue hold /var/lib/condor/spool 12.0 --reason 'crashes the schedd'
    """
    target = Target(locate(spool, log), assume_stopped, dry_run)
    _render("hold", "Held", editing.hold(target, jobs or [], options.all_of(constraint), reason), dry_run, as_json)


def release(
    spool: options.Spool,
    jobs: _Jobs = None,
    constraint: options.Constraints = None,
    reason: _Reason = "via jobqueue release",
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Release held jobs.

    Naming a cluster also resumes its factory.

    \b
    Example:
      jobqueue release /var/lib/condor/spool 12
    """
    target = Target(locate(spool, log), assume_stopped, dry_run)
    _render(
        "release", "Released", editing.release(target, jobs or [], options.all_of(constraint), reason), dry_run, as_json
    )


def rm(
    spool: options.Spool,
    jobs: _Jobs = None,
    constraint: options.Constraints = None,
    reason: _Reason = "via jobqueue rm",
    force: Annotated[
        bool, Option("--force", help="Take out jobs that are removed already, and stay; as condor_rm -forcex.")
    ] = False,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Remove jobs.

    They go to the history file. Naming a cluster also ends its factory. Sandboxes are left for condor_preen.

    \b
    Example:
      jobqueue rm /var/lib/condor/spool --constraint 'Owner == "physics1"' --dry-run
    """
    target = Target(locate(spool, log), assume_stopped, dry_run)
    remove = editing.remove_by_force if force else partial(editing.remove, reason=reason)
    _render("remove", "Removed", remove(target, jobs or [], options.all_of(constraint)), dry_run, as_json)


def edit(
    spool: options.Spool,
    jobs: _Jobs = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="The value is an expression, so a string needs its double quotes."),
    ] = None,
    deletions: Annotated[list[str] | None, Option("--delete", metavar="NAME", help="Delete a job's own value.")] = None,
    constraint: options.Constraints = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Set or delete attributes of jobs.

    \b
    Example:
      jobqueue edit /var/lib/condor/spool 12 --set RequestMemory=4096 --set 'Project="higgs"'
    """
    if not settings and not deletions:
        raise InvalidValueError("say what to change, with --set NAME=VALUE or --delete NAME")
    changes = {name: Expr(value) for name, value in options.pairs("--set", settings).items()}
    target = Target(locate(spool, log), assume_stopped, dry_run)
    outcome = editing.edit(target, jobs or [], options.all_of(constraint), changes, deletions or [])
    _render("edit", "Edited", outcome, dry_run, as_json)


def compact(
    spool: options.Spool,
    keep: Annotated[int, Option(min=0, metavar="N", help="How many old generations to keep.")] = KEEP_GENERATIONS,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Rewrite the log as its next generation.

    \b
    Example:
      jobqueue compact /var/lib/condor/spool
    """
    done = compacting.compact(Target(locate(spool, log), assume_stopped, dry_run), keep)
    output.warn(done.warnings)
    if as_json:
        output.document({"dry_run": dry_run, **vars(done)})
        return
    sizes = f"from {size_in_words(done.bytes_before)} to {size_in_words(done.bytes_after)}"
    output.say(f"{'Would compact' if dry_run else 'Compacted'} the log {sizes}, as generation {done.generation}.")
    if done.dropped:
        output.say(f"{'Would delete' if dry_run else 'Deleted'} generation {some_of(list(map(str, done.dropped)))}.")


def _render(verb: str, past: str, outcome: Outcome, dry_run: bool, as_json: bool) -> None:
    output.warn(outcome.warnings)
    if as_json:
        output.document({"dry_run": dry_run, **vars(outcome)})
        return
    did = f"Would {verb}" if dry_run else past
    if outcome.jobs:
        output.say(f"{did} {counted(len(outcome.jobs), 'job')}: {some_of(outcome.jobs, 20)}")
    for cluster in outcome.factories:
        print(f"{did} the factory of cluster {cluster}")
