"""The system account that a job runs under, and acting as it. With AP_GENERIC_OS_USERS it is not the owner's name."""

import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

from jobqueue.log import keys
from jobqueue.model.ad import Ad
from jobqueue.model.state import State


class JobAccounts:
    def __init__(self, state: State) -> None:
        records = filter(None, map(state.ad, filter(keys.is_user, state.all_keys())))
        self._by_user = {
            user: account for ad in records if (user := ad.string("User")) and (account := ad.string("OsUser"))
        }

    def of(self, job: Ad) -> str | None:
        return self.named(job.string("User"), job.string("Owner"))

    def named(self, user: str | None, owner: str | None) -> str | None:
        account = self._by_user.get(user or "")
        return account.partition("@")[0] if account else owner


@contextmanager
def acting_as(name: str | None) -> Iterator[None]:
    """For root, among a user's files. It holds for all threads of the process."""
    if os.geteuid() != 0:
        yield
        return
    try:
        account = pwd.getpwnam(name or "")
    except (KeyError, ValueError):
        raise PermissionError(errno.EACCES, f"there is no account {name} here") from None
    groups, group = os.getgroups(), os.getegid()
    try:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setegid(account.pw_gid)
        os.seteuid(account.pw_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)
