"""Replay that goes on through damage, and keeps account of what each piece of it may have touched."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from jobqueue.classad import secrets, syntax
from jobqueue.log import fast_scan, keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import closed_length, require_log
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import Observer, State
from jobqueue_replay.salvage.fragments import fragments_of
from jobqueue_replay.schedd import startup

_MARKER = records.pattern(rb"\n(<begin-or-commit>) ")
_KEY = records.pattern(rb"(?m)^<any-change> ([^ \n]+)")
_NEW_AD = records.pattern(rb"(?m)^<new> ([^ ]+) .*\n(?:<set> \1 .*\n)*")
_ENOUGH_WORDS = records.pattern(rb"\s*(?:<destroy>|(?:<new>|<delete>)\s+[^\s\0]+)\s+[^\s\0]+\s")
_ATTRIBUTE_CHANGES = (records.SET_ATTRIBUTE, records.DELETE_ATTRIBUTE)
_MOST_LOCATED = 1000
_CAUSE_OF_ZEROS = "Probably the machine crashed before they reached the disk, or the disk is failing"
_CAUSE_OF_A_SPLICE = "two records share this line. Probably the disk was full, and a write broke off here"
_CAUSE_OF_A_BAD_LINE = "Probably the log was edited by hand, or the disk has changed it"


@dataclass
class Damage:
    """A place in the log that a repair must deal with."""

    code: str
    offset: int
    end: int
    reason: str
    text: str = ""
    keys: set[Key] = field(default_factory=set)  # the ads that it may have touched
    may_hide_records: bool = False  # it may hide whole records
    in_transaction: bool = False
    like_commit: bool = False
    dropped: bool = False  # its transaction never committed


@dataclass
class Anomaly:
    """Something that repeats, and needs no guess: where it is first seen, how often, and for which ads."""

    offset: int
    count: int = 0
    keys: set[Key] = field(default_factory=set)


class Salvage(Observer):
    def __init__(self, log: LogFile) -> None:
        self.log, self.state = log, State()
        self.damage: list[Damage] = []
        self.editor_marks: dict[str, Anomaly] = {}
        self.anomalies: dict[str, Anomaly] = {}
        self.destroyed: set[Key] = set()
        self.deleted_unfinished: dict[Key, Ad] = {}  # the jobs that a starting schedd deleted as unloadable
        self.never_created = State()  # ads that were changed but never created
        self.uncommitted: set[Key] = set()  # ads named by transactions that never committed
        self.end = 0  # of the last record that counts
        self._open: list[tuple[int, bytes]] | None = None
        self._unsettled: list[Damage] = []  # the damage since the last begin or commit
        self._keys_since: dict[Key, None] = {}  # the ads changed, outside a transaction, since the first of it
        self._neighbours: set[Key] = set()
        self._last_loose = b""
        self._awaits_neighbour = self._stale = self._saw_begin = False
        self._applying = (0, b"")
        self._deletions_looked_at = 0

    def read(self) -> Self:
        if self.log.size:
            require_log(self.log)
        reached = 0
        for offset, data, canonical in fast_scan.pieces(self.log, 0, self.log.size):
            reached = offset + len(data)
            if canonical:
                self._take(offset, data)
            else:
                self._take_irregular(offset, data)
            if self._open is None:
                self.end = reached
        self._finish(reached)
        return self

    def apply(self, committed: Records) -> None:
        self.state.apply(committed, self)

    def destroying(self, key: Key) -> None:
        self.destroyed.add(key)
        # A schedd deletes unloadable jobs before all else, and looking at every job that leaves would be slow.
        if self._deletions_looked_at < _MOST_LOCATED and keys.is_job(key) and key in self.state:
            job = self.state.job(key)
            if job.status not in codes.FINISHED and startup.deletes(self.state, key):
                self.deleted_unfinished[key] = job
            else:
                self._deletions_looked_at += 1
        if key in self.never_created:
            self.never_created.apply(records.destroy(key))

    def created_again(self, key: Key) -> None:
        self._note("repeated-ad", self._locate(b"%s %s " % (records.NEW_AD, key), last=True), key)

    def changed_while_missing(self, key: Key, changes: Records) -> None:
        if key not in self.destroyed:
            self.never_created.apply(records.joined([records.create(key), changes]))
        self._note("missing-ad", self._locate(b" %s " % key), key)

    def _locate(self, text: bytes, *, last: bool = False) -> int:
        offset, data = self._applying
        if sum(anomaly.count for anomaly in self.anomalies.values()) > _MOST_LOCATED:
            return offset
        return offset + data.rfind(b"\n", 0, max(data.rfind(text) if last else data.find(text), 0)) + 1

    def _note(self, code: str, offset: int, key: Key | None = None) -> None:
        anomaly = self.anomalies.setdefault(code, Anomaly(offset))
        anomaly.count += 1
        if key:
            anomaly.keys.add(key)

    def _take_irregular(self, offset: int, line: bytes) -> None:
        try:
            record, marks = records.read_line(line)
        except records.BadLineError as bad:
            self._take_bad(offset, line, str(bad))
            return
        for mark in marks:
            self.editor_marks.setdefault(mark, Anomaly(offset)).count += 1
        if record.startswith(records.HEADER):
            if self.state.all_keys() or self._open:
                self._note("second-header", offset)
        elif record:
            if record.startswith(_ATTRIBUTE_CHANGES) and not re.fullmatch(rb"[\w.]+", record.split()[2]):
                self._note("odd-name", offset, Key(record.split()[1]))
            if record.startswith(records.SET_ATTRIBUTE):
                _, key, _, value = record.rstrip().split(None, 3)
                if syntax.is_too_deep(value):
                    self._note("deep-value", offset, Key(key))
                elif syntax.is_too_long_a_chain(value):
                    self._note("huge-value", offset, Key(key))
            self._take(offset, record)

    def _take(self, offset: int, lines: bytes) -> None:
        """Canonical lines. Where begins and commits take turns, there is no need to look at each."""
        text = b"\n" + lines
        begin, commit = records.BEGIN_TRANSACTION, records.END_TRANSACTION
        markers = b"".join([commit if self._open is None else begin, *_MARKER.findall(text)])
        if not self._unsettled and begin + begin not in markers and commit + commit not in markers:
            self._saw_begin |= begin in markers
            if closed := closed_length(lines, inside=self._open is not None):
                self._commit()
                self._records(offset, lines[:closed])
            if closed < len(lines):
                self._open = [] if self._open is None else self._open
                self._open.append((offset + closed, lines[closed:]))
            return
        done = 0
        for marker in _MARKER.finditer(text):
            self._records(offset + done, lines[done : marker.start()])
            done = lines.index(b"\n", marker.start()) + 1
            if marker[1] == begin:
                self._begin(offset + marker.start())
            else:
                self._end(offset + marker.start())
            if self._open is None:
                self.end = offset + done
        self._records(offset + done, lines[done:])

    def _records(self, offset: int, lines: bytes) -> None:
        if not lines:
            return
        if self._open is not None:
            self._open.append((offset, lines))
            return
        if self._unsettled:
            if self._awaits_neighbour and lines.startswith(_ATTRIBUTE_CHANGES):
                self._neighbours.add(Key(lines.split(b" ", 2)[1]))
            self._awaits_neighbour = False
            if not self._saw_begin:
                lines = _NEW_AD.sub(self._unless_stale, lines)
            self._keys_since |= dict.fromkeys(_KEY.findall(lines))
        self._apply_at(offset, lines)
        self._last_loose = lines[lines.rfind(b"\n", 0, -1) + 1 :]

    def _unless_stale(self, new_ad: re.Match[bytes]) -> bytes:
        """A compaction writes an ad once. A second, after damage, is the end of an older file showing through."""
        self._stale |= Key(new_ad[1]) in self.state
        return b"" if Key(new_ad[1]) in self.state else new_ad[0]

    def _apply_at(self, offset: int, lines: bytes) -> None:
        self._applying = (offset, lines)
        self.apply(Records(lines))
        self.end = offset + len(lines)

    def _begin(self, offset: int) -> None:
        if self._open is not None and not self._unsettled:
            reason = "a transaction begins inside another: a commit is missing, or two programs wrote at once"
            self._add(Damage("nested-transaction", offset, offset, reason))
        # The damage probably hides the commit of a transaction that is still open.
        self._settle(in_transaction=self._open is not None)
        self._commit()
        self._open, self._saw_begin = [], True

    def _end(self, offset: int) -> None:
        if self._open is None and not self._unsettled:
            self._note("stray-commit", offset)
        self._settle(in_transaction=True)
        self._commit()

    def _commit(self) -> None:
        for offset, lines in self._open or ():
            self._apply_at(offset, lines)
        self._open, self._last_loose = None, b""

    def _drop(self) -> None:
        self.uncommitted |= self._open_keys()
        for damage in self._unsettled:
            damage.dropped = True
            self.uncommitted |= damage.keys
        self._settle(in_transaction=True)
        self._open = None

    def _open_keys(self) -> set[Key]:
        return {key for _, lines in self._open or () for key in _KEY.findall(lines)}

    def _settle(self, *, in_transaction: bool) -> None:
        if self._unsettled:
            first = self._unsettled[0]
            if in_transaction or self._stale:
                first.keys |= self._open_keys() | self._keys_since.keys()
            if not in_transaction or first.may_hide_records:
                first.keys |= self._neighbours
            for damage in self._unsettled:
                damage.in_transaction = in_transaction
        self._unsettled, self._keys_since, self._neighbours = [], {}, set()
        self._awaits_neighbour = self._stale = False

    def _add(self, damage: Damage) -> None:
        last = self._unsettled[-1] if self._unsettled else None
        if last and last.end == damage.offset:
            last.end, last.may_hide_records = damage.end, True
            last.keys |= damage.keys
            last.like_commit |= damage.like_commit
        else:
            self.damage.append(damage)
            self._unsettled.append(damage)
        if self._open is None and (damage.may_hide_records or not damage.keys):
            self._neighbours.update(_KEY.findall(self._last_loose))
            self._awaits_neighbour = True

    def _take_bad(self, offset: int, line: bytes, reason: str) -> None:
        found = fragments_of(line)
        if found.zeroed:
            code, reason = "zeroed-range", f"{found.zeroed:,} zero bytes stand where records were. {_CAUSE_OF_ZEROS}"
        else:
            code = "spliced-line" if found.record else "bad-record"
            reason = _CAUSE_OF_A_SPLICE if found.record and line[:1].isdigit() else f"{reason}. {_CAUSE_OF_A_BAD_LINE}"
        damage = Damage(code, offset, offset + len(line), reason, secrets.shown(line), found.keys)
        damage.may_hide_records, damage.like_commit = found.zeroed > 1 or code == "spliced-line", found.like_commit
        self._records(offset, found.first)
        self._add(damage)
        if (
            code == "spliced-line"
            and found.record == records.BEGIN
            and self._open is not None
            and not damage.like_commit
        ):
            damage.may_hide_records = False
            self._drop()
        if found.record:
            self._take(offset + len(line) - len(found.record), found.record)

    def _finish(self, reached: int) -> None:
        tail = self.log.read(reached, min(self.log.size - reached, 1 << 16))
        if tail and not self._saw_begin:
            reason = "the log ends in mid-line before its first transaction, so it is probably a copy cut short"
            named = fragments_of(tail).keys
            self._add(
                Damage("cut-short", reached, self.log.size, reason, secrets.shown(tail), named, may_hide_records=True)
            )
        elif self._open is None and _ENOUGH_WORDS.match(tail):
            reason = "the last record is cut short outside a transaction, and a schedd would apply it as it is"
            self._add(
                Damage("bad-record", reached, self.log.size, reason, secrets.shown(tail), fragments_of(tail).keys)
            )
        elif tail:
            self.uncommitted |= fragments_of(tail).keys
        if self._open is None:
            self._settle(in_transaction=False)
        elif any(damage.like_commit for damage in self._unsettled):
            self._end(reached)
        else:
            self._drop()

    def members(self) -> defaultdict[Key, list[Key]]:
        """Each cluster's jobs."""
        members = defaultdict(list)
        for key in self.state.job_keys():
            members[keys.cluster_of(key)].append(key)
        return members

    def jobs_touched(self) -> list[set[Key]]:
        """Returns the jobs that each piece of damage touches."""
        members = self.members() if self.damage else {}
        return [
            {job for key in damage.keys for job in members.get(key, [key]) if keys.is_job(job)}
            for damage in self.damage
        ]
