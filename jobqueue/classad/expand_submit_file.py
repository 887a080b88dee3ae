"""A program that prints the jobs of a submit description, as ``condor_submit -dry-run`` does.

It runs as a process of its own, because a description can read files and run commands, which must have no more rights
than its owner. It imports nothing of ours. Its request comes on standard input.

``htcondor2`` parses the description, but makes ads only on their way to a schedd. So its own code for that is called.
"""

import ctypes
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_long, c_void_p
from typing import Any

_INLINE_ITEMS = re.compile(r"(?ms)\(\s*$.*?^\s*\)")
_SLICE = re.compile(
    r"(?i)\b(?:in|from|matching)\b(?:\s+(?:files|dirs|any|table))*\s*\[([-\d\s]*):([-\d\s]*):?([\d\s]*)\]"
)


class _JobId(ctypes.Structure):
    _fields_ = (("cluster", c_int), ("proc", c_int))


class _Description:
    def __init__(self, htcondor2: Any, text: str) -> None:
        self._library = ctypes.CDLL(htcondor2.htcondor2_impl.__file__)
        self.parsed = htcondor2.Submit(text)
        self._blob = c_void_p.from_address(id(self.parsed._handle) + object.__basicsize__)

    def count(self) -> int:
        return int(self._call("_ZNK10SubmitBlob19queueStatementCountEv", c_int, self._blob))

    def begin(self, owner: str, version: str) -> None:
        self._version = c_char_p(version.encode())  # which it keeps pointing at
        self._call("_ZN10SubmitBlob16setScheddVersionEPKc", None, self._blob, self._version)
        self._call("_ZN10SubmitBlob20setDisableFileChecksEb", c_bool, self._blob, c_bool(True))
        now, name = c_long(int(time.time())), c_char_p(os.fsencode(owner))
        if self._call("_ZN10SubmitBlob12init_base_adElPKc", c_int, self._blob, now, name):
            sys.exit(self._complaint())

    def print_job(self, job: _JobId, item: int, step: int, out: c_void_p) -> None:
        make = "_ZN10SubmitBlob11make_job_adE10JOB_ID_KEYiibbPFiPvP10SubmitHash17_submit_file_rolePKciES1_"
        no = c_bool(False)
        if not (ad := self._call(make, c_void_p, self._blob, job, c_int(item), c_int(step), no, no, None, None)):
            sys.exit(self._complaint())
        show = "_Z8fPrintAdP8_IO_FILERKN7classad7ClassAdEbPK8flat_setINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEENS1_12CaseIgnLTStrEESF_"  # noqa: E501
        self._call(show, c_int, out, c_void_p(ad), no, None, None)

    def _complaint(self) -> str:
        errors = c_void_p(self._call("_ZNK10SubmitBlob11error_stackEv", c_void_p, self._blob))
        return os.fsdecode(self._call("_ZNK11CondorError7messageEi", c_char_p, errors, c_int(0)) or b"it is not valid")

    def _call(self, name: str, result: Any, *arguments: object) -> Any:
        try:
            function = self._library[name]
        except AttributeError:
            sys.exit("this version of the htcondor package cannot expand it. Give what `condor_submit -dry-run` writes")
        function.restype = result
        return function(*arguments)


def _require_one_queue_statement(text: str) -> None:
    """The library would pass over all that follows the first."""
    first = re.search(r"(?mi)^\s*queue(?!\s*=)(?!\S).*", text)
    if not first:
        sys.exit("it has no queue statement")
    rest = text[first.start() :]
    rest = _INLINE_ITEMS.sub("", rest, count=1) if first[0].rstrip().endswith("(") else rest
    if re.sub(r"(?m)^\s*#.*", "", rest.replace("\\\n", "").strip().partition("\n")[2]).strip():
        sys.exit("something follows its queue statement, which HTCondor 25 refuses too. Use one file for each")


def _items(description: _Description) -> Iterator[tuple[int, dict[str, str]]]:
    """Each with its index. The library leaves a slice to its caller."""
    arguments = description.parsed.getQArgs()
    if not re.search(r"(?i)(^|\s)(in|from|matching)\b", arguments):
        return iter([(0, {})])
    rows = list(enumerate(description.parsed.itemdata() or ()))
    if found := _SLICE.search(arguments):
        rows = rows[slice(*(int(part) if part.strip() else None for part in found.groups()))]
    return ((index, row if isinstance(row, dict) else {"Item": row}) for index, row in rows)


def main() -> None:
    request, libc = json.load(sys.stdin), ctypes.CDLL(None)
    libc.fdopen.restype = c_void_p
    out = c_void_p(libc.fdopen(os.dup(1), b"w"))
    os.dup2(2, 1)  # the library prints some complaints there
    # Importing reads a configuration, before the rights are dropped. With none, it waits a minute for a dead DNS.
    os.environ["CONDOR_CONFIG"] = "/bin/echo NETWORK_HOSTNAME=localhost |"
    import htcondor2

    if identity := request["identity"]:
        os.setgroups(identity["extra_groups"])
        os.setgid(identity["group"])
        os.setuid(identity["user"])
    os.environ.clear()
    os.environ.update(request["environment"] | request["configuration"])
    htcondor2.set_subsystem("SUBMIT", htcondor2.SubsystemType.Submit)
    htcondor2.reload_config()
    os.environ.clear()
    os.environ.update(request["environment"])
    try:
        _require_one_queue_statement(text := request["text"])
        description = _Description(htcondor2, f"SUBMIT_FILE = {request['name']}\n{text}")
        if any(description.parsed.get(name) for name in ("max_materialize", "max_idle", "materialize_max_idle")):
            sys.exit("it asks for late materialization, which only a running schedd can set up")
        jobs = [(item, row, step) for item, row in _items(description) for step in range(description.count())]
    except (ValueError, htcondor2.HTCondorException) as error:
        sys.exit(f"it does not parse: {error}")
    description.begin(request["owner"], request["version"] or htcondor2.version())
    for proc, (item, row, step) in enumerate(jobs):
        description.parsed.update(row)
        description.print_job(_JobId(request["cluster"], proc), item, step, out)
        libc.fputs(b"\n", out)
    if libc.fclose(out):
        sys.exit("its jobs could not be written out")


if __name__ == "__main__":
    main()
