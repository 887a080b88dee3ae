"""The one way to act as a job's owner. Root must neither follow a user's links nor count on NFS letting it in."""

import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Owner(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int
    groups: list[int]


def owner_named(name: str | None) -> Owner:
    try:
        account = pwd.getpwnam(name or "")
    except (KeyError, ValueError):
        raise PermissionError(errno.EACCES, f"there is no account {name} here") from None
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return Owner(account.pw_name, account.pw_dir, account.pw_uid, account.pw_gid, groups)


@contextmanager
def acting_as(name: str | None) -> Iterator[None]:
    """It holds for all threads of the process. Only root changes its rights."""
    if os.geteuid() != 0:
        yield
        return
    owner, groups, group = owner_named(name), os.getgroups(), os.getegid()
    try:
        os.setgroups(owner.groups)
        os.setegid(owner.gid)
        os.seteuid(owner.uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


def process_identity(owner: Owner) -> dict[str, Any]:
    """The arguments with which ``subprocess`` runs a program as that owner for good."""
    if os.geteuid() == 0:
        return {"user": owner.uid, "group": owner.gid, "extra_groups": owner.groups}
    if owner.uid != os.geteuid():
        raise PermissionError(errno.EPERM, f"only root can act for {owner.name}")
    return {}
