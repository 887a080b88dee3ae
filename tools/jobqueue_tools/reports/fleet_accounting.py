"""``accounting`` on a PostgreSQL index. The server sums up the jobs that are alike in all that the question reads."""

from datetime import datetime, timedelta

from jobqueue.classad import evaluation, syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.history_format.records import Record
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue_replay.index.postgres.reading import Fleet
from jobqueue_tools.query.listing.labels import SCHEDD
from jobqueue_tools.reports.accounting import LEFT, MEASURES, PERIODS, REQUESTS, Accounts, Question, requests_in

_LONGEST_DAYS = 40_000


def from_fleet(fleet: Fleet, question: Question) -> Accounts:
    accounts = Accounts()
    accounts.cover(fleet.span_of_finished())
    days = _midnights(accounts.first or 0, accounts.last or 0) if PERIODS.keys() & question.by else []
    read = [*question.conditions, *(one for one in question.groupings if one != LEFT), *map(syntax.reference, REQUESTS)]
    everything, found = Value(b"{%s}" % b",".join(read)), dict[Name, set[Value]]()
    # A value may be an expression that reads further attributes.
    while not (names := _names_read(everything, found)) <= found.keys():
        ordered = sorted(names)
        sums = fleet.sums_of_finished(ordered, MEASURES, days, question.query.since, question.query.until)
        found = {name: {row.values[place] for row in sums} for place, name in enumerate(ordered)}
    texts = (
        {"EnteredCurrentStatus": values.encode(row.day), SCHEDD: values.encode(row.schedd)}
        | {name: value for name, value in zip(ordered, row.values, strict=True) if value != values.UNDEFINED}
        for row in sums
    )
    records = (b"".join(b"\n%s = %s" % (name.encode(), value) for name, value in ad.items()) for ad in texts)
    table = HistoryTable([Record(keys.make(1, 0), text, 0) for text in records], with_secrets=False)
    for row, group, cores, gpus in zip(sums, question.groups_in(table), *requests_in(table), strict=True):
        if group is not None:
            accounts.add(group, row.jobs, (row.wall, row.cpu, row.wall * cores, row.wall * gpus))
    return accounts


def _names_read(expression: Value, found: dict[Name, set[Value]]) -> set[Name]:
    return {*found, *(evaluation.names_read(expression, lambda name: found.get(name, ())) or ())}


def _midnights(first: int, last: int) -> list[int]:
    """They are in this host's zone, which the server need not know."""
    start = datetime.fromtimestamp(first).replace(hour=0, minute=0, second=0)
    return [
        int((start + timedelta(days)).timestamp()) for days in range(min((last - first) // 86400 + 2, _LONGEST_DAYS))
    ]
