"""Rewriting a queue for another path or domain. Only attributes that hold paths change, and at path boundaries."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from pydantic import BaseModel

from jobqueue.arguments import argument
from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import RefusedError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool import fence, layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.text import some_of, to_bytes, to_text
from jobqueue_replay.archive.manifest import Entry
from jobqueue_tools.placement.needs import CREDENTIAL_FILES
from jobqueue_tools.placement.relocation import Relocation

# The attributes in which HTCondor's submit code puts paths on the access point.
_PATHS = """iwd cmd origcmd in out err userlog dagmannodeslog starteruserlog jobstarterlog containerimage
containerimagefullpath outputdirectory manifestdir jobsubmitfile jobmaterializedigestfile jobmaterializeitemsfile
tooldaemoncmd tooldaemoninput tooldaemonoutput tooldaemonerror ec2keypairfile """ + " ".join(CREDENTIAL_FILES).lower()
_LISTS = """transferinput commoninputfiles publicinputfiles transferoutput transfercheckpoint spooledoutputfiles
failurefiles jarfiles encryptinputfiles encryptoutputfiles dontencryptinputfiles dontencryptoutputfiles"""
_PAIRS = "transferoutputremaps transferinputremaps transferplugins"
# Where each attribute's paths are, as a pattern whose matches are whole paths.
_SHAPES = {
    name: re.compile(shape, re.DOTALL)
    for names, shape in ((_PATHS, r"\A/.*"), (_LISTS, r"(?:^|(?<=,))\s*/[^,]*"), (_PAIRS, r"(?<==)\s*/[^;]*"))
    for name in names.split()
}
_DIGEST_KEYS = {"executable": "cmd", "initialdir": "iwd", "input": "in", "output": "out", "error": "err"} | {
    "log": "userlog",
    "factory.iwd": "iwd",
    "transfer_input_files": "transferinput",
    "transfer_output_files": "transferoutput",
    "transfer_output_remaps": "transferoutputremaps",
    "initial_dir": "iwd",
    "dagman_log": "dagmannodeslog",
    "transfer_common_input": "commoninputfiles",
    "raw.transfer_common_input": "commoninputfiles",
    "transfer_input_remaps": "transferinputremaps",
    "transfer_checkpoint_files": "transfercheckpoint",
}
_DIGEST_LINE = re.compile(r"(?mi)^(?:([\w.]+)\s*=|Queue .*?\bfrom (?=/))(.*)$")
# DAGMan finds its schedd through these.
_CONDOR_VARIABLE = re.compile(r"(_CONDOR_SCHEDD_(?:ADDRESS|DAEMON_AD)_FILE|CONDOR_CONFIG)=(/.*)", re.DOTALL)
_MAX_DIGEST_BYTES = 64 << 20
_ENVIRONMENT_WORD = re.compile(r"(?:[^\s']|'[^']*')+")
CATALOG = "_x_catalog_"  # it starts the names of more lists of files, which jobs have in common
REWRITTEN = (*_SHAPES, *(f"submit_{name}" for name in _SHAPES), "environment", "user", "uiddomain", "filesystemdomain")


class Change(BaseModel):
    kind: str
    count: int
    example: str


class Changes:
    def __init__(self, so_far: Iterable[Change] = ()) -> None:
        self.kinds = {change.kind: change.model_copy() for change in so_far}

    def listed(self) -> list[Change]:
        return list(self.kinds.values())

    def note(self, kind: str, example: Callable[[], str]) -> None:
        if kind not in self.kinds:
            self.kinds[kind] = Change(kind=kind, count=0, example=example())
        self.kinds[kind].count += 1


def is_digest(entry: Entry) -> bool:
    return layout.is_digest(entry.path) and entry.size <= _MAX_DIGEST_BYTES


def uid_domains(state: State) -> list[str]:
    users = {values.as_str(state.value(key, "User")) or "" for key in state.all_keys()}
    return sorted({user.rpartition("@")[2].lower() for user in users if "@" in user})


class Relocator:
    def __init__(
        self,
        options: Relocation,
        state: State,
        origin: str,
        carried: set[str],
        destination: str,
        changes: Changes,
        alternates: tuple[Mapping[Key, str], Mapping[Key, str]] = ({}, {}),
        known_spools: Iterable[str] = (),
    ) -> None:
        """``carried`` are the paths inside the spool at ``origin`` that come along.

        ``alternates`` say where ALTERNATE_JOB_SPOOL had each job's sandbox, and where it has it now.
        ``known_spools`` are old paths of the spool that this state may not show.
        """
        self._options, self._state, self._changes = options, state, changes
        self.new_spool = os.path.normpath(options.new_spool or destination)
        Relocation(new_spool=self.new_spool)
        self._carried = carried | set(layout.RUNTIME_NAMES)
        self._origin = origin
        was, now = alternates
        self._old_alternates = set(was.values())
        # The new folder of each sandbox that comes from an alternate spool, or goes to one.
        self._sandbox_roots = {
            place: now.get(job, self.new_spool)
            for job in was.keys() | now.keys()
            if (place := layout.sandbox_of(*keys.numbers(job))) in carried
        }
        olds = [options.old_spool] if options.old_spool else self._inferred_spools()
        self._spools = {os.path.normpath(old): self.new_spool for old in (*olds, *known_spools)}
        self._mapped = {os.path.normpath(old): os.path.normpath(new) for old, new in options.map_paths.items()}
        self.old_domain = (options.old_uid_domain or self._inferred_domain()).lower() if options.uid_domain else None

    @property
    def old_spools(self) -> set[str]:
        return self._spools.keys() - {self.new_spool}

    def rewrite_log(self) -> None:
        olds = (*self._spools, *self._mapped, *self._old_alternates, self._origin)
        marks = [to_bytes(path).replace(b'"', b'\\"') for path in olds]
        has_domains = self.old_domain or self._options.filesystem_domain
        candidates = list(self._state.all_keys()) if has_domains else self._state.keys_mentioning(*marks)
        self.rewrite(dict.fromkeys(candidates, REWRITTEN))
        for ad in filter(
            None, map(self._state.ad, self._state.keys_mentioning(CATALOG.encode()) if self._mapped else ())
        ):
            self.rewrite({ad.key: tuple(name for name in ad.attributes() if name.startswith(CATALOG))})

    def rewrite(self, attributes: Mapping[Key, tuple[Name, ...]]) -> None:
        """Some of ``REWRITTEN``, in some ads."""
        for ad in filter(None, map(self._state.ad, attributes)):
            for name, value in ad.own_values(attributes[ad.key]):
                self._rewrite(ad.key, name, value)

    def rewrite_file(self, entry: Entry, content: Iterator[bytes], changes: Changes | None = None) -> Iterable[bytes]:
        if entry.path == layout.VERSION_NAME and entry.size <= fence.MAX_BYTES:
            return [fence.without_fence(b"".join(content))]
        return (
            [self._rewrite_digest(entry.path, b"".join(content), changes or Changes())] if is_digest(entry) else content
        )

    def _rewrite_digest(self, path: str, digest: bytes, changes: Changes) -> bytes:
        def line(found: re.Match[str]) -> str:
            key = (found[1] or "iwd").lower()
            name = _DIGEST_KEYS.get(key, key.removeprefix("my.").replace("_", ""))
            quotes = '"' if found[2].startswith('"') and found[2].endswith('"') else ""
            old = found[2].removeprefix(quotes).removesuffix(quotes)
            if name not in _SHAPES or (new := self._with_paths_moved(name, old)) == old:
                return found[0]
            changes.note("factory-digest", lambda: f"{path}: {old} -> {new}")
            return found[0].removesuffix(found[2]) + quotes + new + quotes

        return to_bytes(_DIGEST_LINE.sub(line, to_text(digest)))

    def _rewrite(self, key: Key, name: Name, value: Value) -> None:
        old = values.as_str(value) if syntax.is_literal(value) else None
        if old is None:
            return
        lower, options = name.lower(), self._options
        if lower == "user":
            account, at, domain = old.rpartition("@")
            if at and domain.lower() == self.old_domain:
                self._set(key, name, "uid-domain", old, f"{account}@{options.uid_domain}")
        elif lower == "uiddomain":
            if key == keys.HEADER and old.lower() == self.old_domain:
                self._set(key, name, "uid-domain", old, options.uid_domain or old)
        elif lower == "filesystemdomain":
            self._set(key, name, "filesystem-domain", old, options.filesystem_domain or old)
        else:
            new = self._with_paths_moved(lower, old)
            kind = "spool-path" if new.count(self.new_spool) > old.count(self.new_spool) else "mapped-path"
            self._set(key, name, kind, old, new)

    def _set(self, key: Key, name: Name, kind: str, old: str, new: str) -> None:
        if new != old:
            self._state.apply(records.changes(key, {name: values.encode(new)}))
            self._changes.note(kind, lambda: f"{name} of {key.decode()}: {old} -> {new}")

    def _with_paths_moved(self, name: str, text: str) -> str:
        if name == "environment":
            return _ENVIRONMENT_WORD.sub(self._variable_moved, text)
        name = "commoninputfiles" if name.startswith(CATALOG) else name
        # The submitter's own paths are never the spool's.
        shape, in_spool = _SHAPES.get(name.removeprefix("submit_")), not name.startswith("submit_")
        return shape.sub(lambda found: self._moved(found[0], in_spool), text) if shape else text

    def _variable_moved(self, word: re.Match[str]) -> str:
        plain = re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word[0])
        found = _CONDOR_VARIABLE.fullmatch(plain)
        if not found or (path := self._moved(found[2], True)) == found[2]:
            return word[0]
        return f"{found[1]}='" + path.replace("'", "''") + "'" if re.search(r"[\s']", path) else f"{found[1]}={path}"

    def _moved(self, padded: str, in_spool: bool) -> str:
        path, prefixes = padded.lstrip(), self._mapped | (self._spools if in_spool else {})
        if in_spool and self._sandbox_roots and (sandbox := layout.sandbox_in(path)):
            old_root, *names = sandbox.rsplit("/", 3)
            is_known = old_root in self._spools or old_root in self._old_alternates
            if is_known and (new_root := self._sandbox_roots.get("/".join(names))):
                return padded.removesuffix(path) + new_root + path[len(old_root) :]
        is_carried = path.startswith(self._origin + "/") and path[len(self._origin) + 1 :] in self._carried
        if in_spool and is_carried and not self._options.old_spool:
            prefixes[self._origin] = self.new_spool
        for old in sorted(prefixes, key=len, reverse=True):
            if path.rstrip() == old or path.startswith(old + "/"):
                return padded.removesuffix(path) + prefixes[old] + path[len(old) :]
        return padded

    def _inferred_spools(self) -> set[str]:
        """Where the log says that files are which in fact came with this spool."""
        return {
            path.removesuffix("/" + place)
            for place, path in spooled_paths(self._state).items()
            if path.endswith("/" + place)
            and path != "/" + place
            and (place in self._carried or layout.is_factory_file(place) or path == f"{self._origin}/{place}")
        } - (self._old_alternates - {self._origin})

    def _header_domain(self) -> str | None:
        return values.as_str(self._state.value(keys.HEADER, "UidDomain"))

    def _inferred_domain(self) -> str:
        if domain := self._header_domain():
            return domain
        domains = uid_domains(self._state)
        if len(domains) > 1:
            message = (
                f"the log has several UID domains ({some_of(domains)}); "
                f"say which to change with {argument('old_uid_domain')}"
            )
            raise RefusedError(message, code="ambiguous-domain")
        return domains[0] if domains else self._options.uid_domain or ""
