"""Telling a spool's repositories of a change that its backup has yet to see."""

from collections.abc import Callable

from jobqueue import repository_links
from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Copy
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.other_copies import open_linked
from jobqueue_tools.safety.repository_facts import timeline_facts


def tell_repositories(spool: Spool, tell: Callable[[Repository], object]) -> JobQueueError | None:
    """Tell those in which the spool has the last timeline. Returns why one of them could not be reached."""
    trouble = None
    for link in repository_links.links_in(spool.directory) if spool.log.exists() else ():
        try:
            with LogFile.open(spool.log) as log:
                repository = open_linked(link, log.position(0))
                if Copy.of(spool, log).could_be(repository.all_timelines[-1].owner.writer):
                    tell(repository)
        except JobQueueError as error:
            if error.code == "other-queue":
                continue
            file = repository_links.file_of(spool.directory, link.location)
            trouble = UnreadableError(f"{error} (if it is gone for good, delete {file})", code=error.code)
    return trouble


def require_not_superseded(spool: Spool, location: str) -> None:
    """While HTCondor is stopped on a protected host, nothing there learns that the standby has taken over."""
    try:
        last = Repository.open(location).timelines[-1]
        with LogFile.open(spool.log) as log:
            is_last = Copy.of(spool, log).could_be(last.owner.writer) or str(Copy.of(spool, log)) == str(
                last.owner.writer
            )
    except (JobQueueError, IndexError):
        return
    if not is_last:
        raise ownership.superseded(location, timeline_facts(last))
