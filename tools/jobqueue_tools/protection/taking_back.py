"""Unfencing a spool whose queue, or some of whose jobs, another spool has had since."""

import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError
from jobqueue.log.file import LogFile
from jobqueue.repository_links import links_in
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool
from jobqueue.spool.lock import locked
from jobqueue_replay.repository.timeline import Copy
from jobqueue_replay.repository.transfers import Transfer
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Purpose, Since
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.other_copies import Descent, name_of_spool, open_linked, path_here
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.telling import tell_repositories
from jobqueue_tools.transfer import journal
from jobqueue_tools.transfer.ends.fenced_spool import FencedSource, Unfencing
from jobqueue_tools.transfer.options import Inquiry
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import RestoreReport
from jobqueue_tools.transfer.succession import Succession


def has_lost_its_queue(spool: Spool, log_file: Path) -> bool:
    """Another copy may have taken a repository over unseen. Or a person has chosen this one, by ``--supersede``."""
    has_been_chosen = False
    with LogFile.open(log_file) as log:
        for link in links_in(spool.directory):
            with suppress(JobQueueError):
                last = open_linked(link, log.position(0)).all_timelines[-1]
                copy, writer = Copy.of(spool, log), last.owner.writer
                is_restored_in_place = str(copy) == str(writer) and last.has_caught_up
                if last.owner.began_with == "merge" or not (copy.could_be(writer) or is_restored_in_place):
                    return True
                has_been_chosen |= last.owner.superseding and last.owner.began_with == "backup"
    return ownership.has_left(facts := facts_of(spool)) and not (
        has_been_chosen and not ownership.has_moved_away(facts)
    )


def take_back(
    spool: Spool, standing: Fence, retired_log: Path | None, inquiry: Inquiry, overrides: Overrides, *, dry_run: bool
) -> RestoreReport:
    """What the other spool may have done meanwhile is a lost window like any other."""
    place, is_giving = Destination(spool.directory, spool.log, assume_stopped=False), standing.kind is Kind.GIVING
    place.spool, order = spool, Order(Purpose.PROMOTE, inquiry=inquiry, dry_run=dry_run)
    with (
        write_errors(spool.directory),
        nullcontext() if dry_run else locked(spool.lock_file),
        SpoolSource(replace(spool, log=retired_log or spool.log)) as source,
    ):
        image, log, name = source.read_image(ImageRequest()), source.current, name_of_spool(spool.directory)
        end = log.identity.copied_from if standing.kind is Kind.COPY else (log.generation, log.size)
        went_to = [standing.went_to] if standing.went_to and not is_giving else []
        descent = Descent(
            image.manifest.position, end or (0, 0), image.manifest.origin, links_in(spool.directory), None, went_to
        )
        succession = Succession(descent, name, inquiry.collector(spool.settings.knobs), spool=spool, is_own=True)
        image.manifest.stopped, known = False, succession.standing(image)
        if is_giving:
            ownership.require(Use.UNFENCE, succession.facts, overrides)
            return transfer(
                FencedSource(image, replace(known, since=Since.NOT_ASKED), succession, None),
                Unfencing(place, order, source, None),
                order,
            )
        ownership.require(Use.TAKE_BACK, succession.facts, overrides)
        taker = FencedSource(succession.informed(image), known, succession, Copy.of(spool, log))
        return transfer(taker, Unfencing(place, order, source, retired_log), order)


def has_not_arrived(giving: journal.Journal) -> bool:
    """Is the destination of a merge that was cut off seen to have none of its jobs?"""
    if not (path := path_here(giving.destination)) or not os.path.isdir(path):
        return False
    there = locate(path)
    taken = journal.finished(there, Kind.TAKING)
    return not journal.under_way(there, Kind.TAKING) and not any(
        one.shares(giving.source, giving.submitted) for one in taken
    )


def withdraw(spool: Spool, giving: journal.Journal) -> None:
    record = Transfer(kind="gave", other=giving.destination, birth=giving.source.birth, clusters=giving.submitted)
    tell_repositories(spool, lambda repository: repository.withdraw_record(record))
