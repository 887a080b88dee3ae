"""The last form of the ads that a log destroyed."""

from collections.abc import Callable

from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue_replay.salvage.reader import Salvage


class DeletedAds(Salvage):
    """Reads through damage, and keeps the wanted ads that are destroyed on the way."""

    def __init__(self, log: LogFile, is_wanted: Callable[[Key], bool]) -> None:
        super().__init__(log)
        self._is_wanted = is_wanted
        self.deleted: dict[Key, Ad] = {}

    def destroying(self, key: Key) -> None:
        if self._is_wanted(key) and (ad := self.state.ad(key)):
            self.deleted[key] = ad
        super().destroying(key)

    def last_known(self, key: Key) -> Ad | None:
        return self.state.ad(key) or self.deleted.get(key)
