"""What an engine does for the index. Deciding what to write is left to ``catching_up``."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from jobqueue.history_format.table import HistoryTable
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue_replay.history_search.following import Place
from jobqueue_replay.index.rows import EventRow
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.tailer import Bookmark, Tail


@dataclass
class Progress:
    """How far the rows reach."""

    bookmark: Bookmark
    saw_transaction: bool
    editor_marks: set[str]
    latest: float | None = field(default=None, compare=False)  # no later commit is estimated to be earlier

    def restore(self, tail: Tail) -> None:
        tail.saw_transaction, tail.editor_marks = self.saw_transaction, set(self.editor_marks)


class Tables(ABC):
    """One queue's rows. Everything but ``transaction`` is called inside one.

    What a ``rows_of`` method has made goes to its ``write`` method. A helper may make it, without the database.
    """

    name: str  # for messages

    @abstractmethod
    def transaction(self, *, dry_run: bool = False) -> AbstractContextManager[None]: ...

    @abstractmethod
    def execute(self, statement: str) -> None:
        """One without parameters, that every engine understands."""

    def admit(self, source: Source, *, supersede: bool) -> bool:
        """Called before any rows of a source. Is it known to be another copy of the queue than the last one?"""
        return False

    @abstractmethod
    def progress(self) -> Progress | None: ...

    @abstractmethod
    def save_progress(self, progress: Progress) -> None: ...

    @abstractmethod
    def ads(self, wanted: Collection[Key] | None = None) -> Iterable[tuple[Key, StoredAd]]:
        """By default, it gives all of them."""

    @abstractmethod
    def jobs_of(self, clusters: Collection[int]) -> Iterable[Key]: ...

    @abstractmethod
    def job_count(self) -> int: ...

    @abstractmethod
    def rows_of_ads(self, state: State, present: dict[Key, StoredAd]) -> Any:
        """The state has the jobs' clusters too."""

    @abstractmethod
    def write_ads(self, made: Any, present: list[Key], gone: list[Key]) -> None: ...

    @abstractmethod
    def forget_ads(self) -> None: ...

    @abstractmethod
    def rows_of_events(self, events: Iterable[EventRow]) -> Any: ...

    @abstractmethod
    def write_events(self, made: Any) -> None: ...

    @abstractmethod
    def forget_events(self, from_generation: int) -> None: ...

    @abstractmethod
    def write_finished(self, table: HistoryTable) -> None:
        """Records that the index has already are passed over."""

    @abstractmethod
    def forget_finished(self) -> None: ...

    @abstractmethod
    def history_places(self) -> dict[int, Place]: ...

    @abstractmethod
    def save_history_places(self, places: dict[int, Place]) -> None: ...
