"""The one way to act as a job's owner. Root must neither follow a user's links nor count on NFS letting it in."""

import ctypes
import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_LIBC = ctypes.PyDLL(None)
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "ppc64le": 81}  # the system call's number


class Owner(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int
    groups: list[int]


def rights_for(name: str | None) -> Owner:
    """Whose rights to use among an account's files. Anyone but root has only their own."""
    return owner_named(name) if os.geteuid() == 0 else Owner("", "", os.geteuid(), os.getegid(), [])


def owner_named(name: str | None) -> Owner:
    try:
        account = pwd.getpwnam(name or "")
    except (KeyError, ValueError):
        raise PermissionError(errno.EACCES, f"there is no account {name} here") from None
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return Owner(account.pw_name, account.pw_dir, account.pw_uid, account.pw_gid, groups)


@contextmanager
def acting_as(owner: Owner) -> Iterator[None]:
    """Meanwhile this thread, and no other, uses files with the owner's rights. Only root changes its rights."""
    if os.geteuid() != 0:
        yield
        return
    own = Owner("root", "", 0, os.getegid(), os.getgroups())
    try:
        _use_files_as(owner)
        yield
    finally:
        _use_files_as(own)


def _use_files_as(owner: Owner) -> None:
    """The C library's ``setgroups`` and ``seteuid`` would change every thread."""
    groups = (ctypes.c_uint * len(owner.groups))(*owner.groups)
    failed = _LIBC.syscall(_SETGROUPS[os.uname().machine], len(groups), groups)
    _LIBC.setfsgid(owner.gid)
    _LIBC.setfsuid(owner.uid)
    # These two tell of a failure only by what they return the next time.
    if failed or ctypes.c_uint(_LIBC.setfsuid(-1)).value != owner.uid:
        raise PermissionError(errno.EPERM, f"cannot act as {owner.name}")


def process_identity(owner: Owner) -> dict[str, Any]:
    """The arguments with which ``subprocess`` runs a program as that owner for good."""
    if os.geteuid() == 0:
        return {"user": owner.uid, "group": owner.gid, "extra_groups": owner.groups}
    if owner.uid != os.geteuid():
        raise PermissionError(errno.EPERM, f"only root can act for {owner.name}")
    return {}
