"""The system account that a job runs under. With AP_GENERIC_OS_USERS it is not the owner's name."""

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
