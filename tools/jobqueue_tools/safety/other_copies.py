"""Finding the other copies of a queue, and what each is doing: on this host, through repositories, and by asking."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.log.scanner import base_end
from jobqueue.repository_links import Link, links_in
from jobqueue.spool.fence import Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import Activity, activity_on, has_only_a_store, schedds_on
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.archive.manifest import Origin
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.daemons import witnesses
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import Life, Other, RepositoryFacts, Watch, facts_of
from jobqueue_tools.safety.repository_facts import repository_facts, watched


@dataclass(frozen=True)
class Descent:
    """Where the copy in hand comes from. A spool's name is HOST:PATH."""

    queue: Position
    end: tuple[int, int] | None  # up to which it knows the queue; None for as far as the first repository does
    origin: Origin
    repositories: list[Link]
    made_from: str | None = None
    successors: Collection[str] = ()  # spools that are known to have been given the queue since
    mark: str | None = None  # if it is a spool of its own
    clusters: Mapping[int, int] = field(default_factory=dict)  # that it has, each with its QDate
    silence: tuple[float, float] | None = None  # a heartbeat, and for how long a standby has seen it unchanged


class Reached(NamedTuple):
    link: Link
    repository: Repository
    facts: RepositoryFacts
    watch: Watch


@dataclass
class Survey:
    others: dict[str, Other] = field(default_factory=dict)
    spools: dict[str, Spool] = field(default_factory=dict)  # on this host that have had the queue, fenced ones too
    ahead: list[Spool] = field(default_factory=list)  # those of them whose logs go further than the copy
    repositories: list[Reached] = field(default_factory=list)
    unreachable: JobQueueError | None = None


def name_of_spool(path: str | os.PathLike[str]) -> str:
    return f"{os.uname().nodename}:{os.path.realpath(path)}"


def path_here(name: str) -> str | None:
    host, _, path = name.partition(":")
    return path if host == os.uname().nodename and path.startswith("/") else None


def canonical(name: str) -> str:
    return name_of_spool(path) if (path := path_here(name)) else name


def survey(descent: Descent, *, own: str | None, destination: str | None, pool: str | None) -> Survey:
    """The spool that the caller sees to itself is ``own``. Neither that nor the destination is another copy."""
    surveyor = _Surveyor(descent, own and canonical(own), destination and canonical(destination))
    # A copy may be older than its spool's first backup.
    home = path_here(descent.made_from or "")
    for link in (*descent.repositories, *(links_in(Path(home)) if home and os.access(home, os.R_OK) else ())):
        surveyor.ask_repository(link)
    if descent.made_from:
        surveyor.visit(descent.made_from, is_later=False, is_implied=bool(surveyor.found.repositories))
    for name in descent.successors:
        surveyor.visit(name, is_later=True, is_implied=bool(surveyor.found.repositories))
    surveyor.ask_schedds(pool)
    return surveyor.found


def using_key_of(link: Link) -> AbstractContextManager[None]:
    """The key that the spool's backup used, if that is on this host, or else the command's own."""
    return using_key(link.key_file if link.key_file and os.path.exists(link.key_file) else None)


def open_linked(link: Link, queue: Position) -> Repository:
    with using_key_of(link):
        repository = Repository.open(link.location)
    if not repository.all_timelines:
        raise UnreadableError(f"{link.location} holds no backup", code="missing-repository")
    if not queue.is_in_queue_of(repository.all_timelines[-1].owner.start):
        raise UnreadableError(f"{link.location} holds another queue", code="other-queue")
    return repository


class _Surveyor:
    def __init__(self, descent: Descent, own: str | None, destination: str | None) -> None:
        self._descent, self._own_name, self.found = descent, own, Survey()
        self._visited, self._asked = _known([own, destination]), set[str]()
        self._addresses, self._origins = {descent.origin.address}, [descent.origin]

    def ask_repository(self, link: Link) -> None:
        if (location := link.location.rstrip("/")) in self._asked:
            return
        self._asked.add(location)
        own = self._own_name
        try:
            known = repository_facts(repository := open_linked(link, self._descent.queue))
            name, watch, seen = canonical(str(known.timelines[-1].writer)), Watch(), self._descent.silence
            if name != own:
                silence = seen[1] if seen and seen[0] == ownership.beat_of(known) else 0
                with using_key_of(link):
                    repository, known, watch = watched(repository, silence=silence)
        except JobQueueError as error:
            if error.code != "other-queue":  # such a one brings nothing of this queue back
                self.found.unreachable = self.found.unreachable or error
            return
        if not self._descent.end:
            newest = repository.current.newest
            self._descent = replace(self._descent, end=(newest.generation, newest.end))
        self.found.repositories.append(Reached(link, repository, known, watch))
        last, mark = repository.all_timelines[-1], self._descent.mark
        name, heard = canonical(str(last.owner.writer)), ownership.as_heard(known, watch, self._descent.end)
        if not heard or name == own or (last.owner.writer.mark == mark and not last.owner.writer.inode):
            return
        self._addresses.add(last.head.address if last.head else None)
        self._origins.append(last.owner.origin)
        heard = heard._replace(name=name, is_later=mark is not None and last.owner.writer.mark != mark)
        # Two hosts can have one name, so a schedd that is heard counts wherever it is said to be.
        if heard.life is Life.RUNNING or not (path_here(name) or name in self._visited):
            self.found.others[name] = heard
            self._visited.add(name)
            return
        self.visit(name, is_later=heard.is_later, is_implied=False)
        if (other := self.found.others.get(name)) and other.is_unchanged:
            self.found.others[name] = other._replace(is_vouched_for=heard.is_vouched_for)

    def visit(self, name: str, *, is_later: bool, is_implied: bool) -> None:
        """If it ``is_implied``, a repository has told where the queue is, and an unseen spool adds nothing."""
        if (name := canonical(name)) in self._visited:
            return
        self._visited.add(name)
        if path := path_here(name):
            try:
                self._look_at(name, path, is_later=is_later)
                return
            except (UnreadableError, OSError):
                pass
        if not is_implied:
            self.found.others[name] = Other(name, Life.TOOK_OVER if is_later else Life.SILENT, is_later=is_later)

    def _look_at(self, name: str, path: str, *, is_later: bool) -> None:
        if not os.path.isdir(path):
            return
        logs = (
            origin.log_path for origin in self._origins if origin.log_path and os.path.realpath(origin.path) == path
        )
        spool = locate(path, next(logs, None))
        if not (file := spool.log if spool.log.exists() else spool.retired_log()) or not file.stat().st_size:
            return
        with LogFile.open(file) as log:
            if not log.is_of_queue(self._descent.queue):
                return
            end, is_unchanged = self._descent.end, self._is_unchanged(log)
            self.found.ahead += [spool] if end and (log.generation, log.size) > end and spool.log.exists() else []
        self.found.spools[name], facts = spool, facts_of(spool)
        for link in links_in(spool.directory):
            self.ask_repository(link)
        if ownership.has_left(facts) and not schedds_on(spool):
            if facts.fence and (went_to := facts.fence.went_to):
                self._follow(canonical(went_to), is_move=facts.fence.kind is Kind.MOVED)
            return
        life = _LIVES[activity_on(spool)]
        if ownership.is_given_up(facts):  # it is in the middle of a merge
            life = Life.RUNNING if life is Life.RUNNING else Life.STOPPED
        can_be_fenced = os.access(spool.directory, os.W_OK) and not ownership.is_given_up(facts)
        is_unchanged = is_unchanged and life in (Life.STOPPED, Life.FENCED)
        is_a_store = life is Life.RUNNING and has_only_a_store(spool)
        other = Other(name, life, True, can_be_fenced, is_later, is_unchanged, is_a_store=is_a_store)
        self.found.others.setdefault(name, other)

    def _follow(self, name: str, *, is_move: bool) -> None:
        """A spool that the queue was moved to may have passed it on before it was deleted."""
        is_implied, path = bool(self.found.repositories), path_here(name)
        if is_move and path and not (is_implied or name in self._visited or os.path.isdir(path)):
            self.found.others[name] = Other(name, Life.TOOK_OVER, is_later=True)
        self.visit(name, is_later=True, is_implied=is_implied)

    def _is_unchanged(self, log: LogFile) -> bool:
        """Does it end where the copy does, or is it itself a copy of that, on which nothing has been committed?"""
        end = self._descent.end
        is_fresh_copy = end and log.identity.copied_from == end and log.generation == end[0] + 1
        return (log.generation, log.size) == end or bool(is_fresh_copy and base_end(log) == log.size)

    def ask_schedds(self, pool: str | None) -> None:
        if any(other.life is Life.RUNNING for other in self.found.others.values()):
            return
        names = _known(origin.settings.get("SCHEDD_NAME") for origin in self._origins)
        birth, clusters = self._descent.queue.birth, self._descent.clusters
        if name := witnesses.answering_schedd(birth, _known(self._addresses), names, pool, clusters):
            self.found.others[name] = Other(name, Life.RUNNING, is_unchanged=False)


_LIVES = {
    Activity.RUNNING: Life.RUNNING,
    Activity.STOPPED: Life.STOPPED,
    Activity.FENCED: Life.FENCED,
    Activity.UNKNOWN: Life.CRASHED,
}


def _known(texts: Iterable[str | None]) -> set[str]:
    return set(filter(None, texts))
