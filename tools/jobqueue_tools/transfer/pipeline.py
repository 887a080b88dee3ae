"""The one way in which a queue gets from one place to another:

    read the source -> ask the two questions -> plan -> stage -> verify -> retire the source -> publish -> report

A source asks ``ownership`` as it is read, and a destination's plan asks ``outcomes``.
"""

from contextlib import ExitStack
from typing import Any

from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError
from jobqueue_tools.transfer.ends.base import LocalEnd, Report, SourceEnd
from jobqueue_tools.transfer.ends.remote import RemoteSpool
from jobqueue_tools.transfer.plan import Order, require_all
from jobqueue_tools.transfer.staged_files import stage_files


def transfer(source: SourceEnd, destination: LocalEnd[Any, Report] | RemoteSpool[Report], order: Order) -> Report:
    if not order.dry_run:
        require_all(source.checks)
    try:
        with ExitStack() as held:
            report = source.added_to(_deliver(source, destination, order, held))
    except BaseException as error:
        if destination.has_nothing_after(error):
            source.call_off()
        raise
    if order.dry_run or not order.retire_source:
        return report
    try:
        source.retire()  # again, and for jobs that were there already
        return source.let_go(report)
    except JobQueueError as error:  # the jobs have arrived, so this is no refusal
        return report.model_copy(update={"not_retired": f"{error}. Run the same command again"})


def _deliver(
    source: SourceEnd, destination: LocalEnd[Any, Report] | RemoteSpool[Report], order: Order, held: ExitStack
) -> Report:
    image, standing = source.read()
    if isinstance(delivered := source.delivered_earlier(), destination.report_kind):
        return delivered
    if isinstance(destination, RemoteSpool):  # the rest runs there
        return destination.send(image, standing, source.retire)
    with write_errors(destination.place.path):
        if delivered := destination.open(image, held):
            return delivered
    plan, files = destination.plan(image, standing), image.files
    del image  # so that the queue is not in memory twice

    if not order.dry_run:
        require_all(plan.checks)
    if order.dry_run or plan.already_there:
        plan = destination.looked_through(plan, files)
        if not order.dry_run:
            source.retire()
            destination.confirm(plan)
        return destination.report(plan)
    with write_errors(destination.place.path):
        destination.prepare(plan, held)
        plan, staged = stage_files(plan, files, destination.place, held)
        destination.stage_log(plan, staged)
        try:
            source.retire()  # first, so that at no moment would a schedd start on both
            return destination.publish(plan, staged)
        except BaseException as error:
            destination.take_back(error)
            raise
