import gc
import gzip
import itertools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobqueue
from jobqueue import Expr
from jobqueue.classad import syntax, values
from jobqueue.log import file
from jobqueue.log import file as log_file
from jobqueue.model import state
from jobqueue.model.state import State
from jobqueue.model.table import JobTable, RememberingState
from jobqueue.zstd import zstd
from tests.support.spools import BUSY, CASES, CLEAN, append, case_log, spool_with, transaction, tree

REFUSED = {
    *("nul-hole-between-lines", "nul-hole-inside-line", "bad-opcode", "unclosed-string", "bad-expression"),
    *("empty-value", "bad-line-after-compaction", "full-disk-splice", "stale-bytes-after-compaction"),
    *("two-field-new-ad", "empty-file"),
}
EDITED = {"blank-line", "crlf", "trailing-blanks-stripped", "byte-order-mark"}


def ids(queue, constraint=None):
    return [str(job.id) for job in queue.jobs(constraint)]


@pytest.mark.parametrize("name", CASES)
def test_a_damaged_log_is_read_rightly_or_refused(tmp_path, name):
    case, spool = CASES[name], spool_with(tmp_path, case_log(name))
    if name in REFUSED:
        with pytest.raises((jobqueue.DamagedLogError, jobqueue.UnreadableError)):
            jobqueue.read(spool)
        return
    queue = jobqueue.read(spool)
    assert ids(queue) == sorted(case["intact"] + case["suspect"])
    assert {job: {name: queue.job(job).get(name) for name in values} for job, values in case["values"].items()} == case[
        "values"
    ]
    assert any("Linux schedd" in warning for warning in queue.warnings) == (name in EDITED)


def test_values_are_python_values():
    job = jobqueue.read(BUSY).job("2.0")
    assert job["owner"] == "physics1"
    assert job["Big"] == 2**53 + 1
    assert job["TrailingSlash"] == "D:\\runs\\"
    assert job["Quoted"] == 'she said "go" twice'
    assert job["Unicode"] == "Zürich – 東京 🚀"
    assert job["Energies"] == [1, 2.5, "three", [4, 5]]
    assert job["Detector"] == {"name": "atlas", "inner": {"r": 0.5, "tags": ["a", "b"]}, "layers": 4}
    assert (job["Flag"], job["Nothing"], job["Tiny"]) == (True, None, 1.5e-9)
    assert job["Formula"] == Expr('ifThenElse(RequestMemory > 32,"big","small")')
    assert job.evaluate("Formula") == "big"
    assert "ReviewState" in list(job)
    assert "Nope" not in job


def test_secrets_are_there_when_asked_for_but_not_listed():
    job = jobqueue.read(BUSY).job("1.0")
    assert "ffff" in job["ClaimId"]
    assert "ffff" not in repr(dict(job))


@pytest.mark.parametrize("key", ["0.0", "0.2", "99.0"])
def test_only_jobs_are_jobs(key):
    with pytest.raises(jobqueue.NoSuchJobError):
        jobqueue.read(BUSY).job(key)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("JobStatus == 5", ["4.0", "4.1", "5.1", "14.0"]),
        ('Formula == "big"', ["2.0", "2.1"]),
        ('WinPath == "C:\\data\\new\\table.txt"', ["2.0", "2.1"]),
        ("MY.ClusterId == 12 && CurrentTime > 0", ["12.0"]),
        ('eval("Cluster" + "Id") =?= 3 || eval(strcat("Cluster", "Id")) == 12', ["12.0"]),
        ('MY["ClusterId"] == 12', ["12.0"]),
        ("'ClusterId' == 12", ["12.0"]),
        ('MyType == "Job" && ClusterId == 12', ["12.0"]),
        ("Nope", []),
    ],
)
def test_constraints(constraint, expected):
    assert ids(jobqueue.read(BUSY), constraint) == expected


def test_a_cluster_expression_reads_each_jobs_own_values(clean):
    append(clean, b"103 01.-1 Need Usage * 2\n103 1.0 Usage 1\n103 1.1 Usage Other\n103 1.1 Other 5\n")
    assert ids(jobqueue.read(clean), "Need == 10") == ["1.1"]


def test_bytes_that_are_not_utf8_can_be_read_and_matched(tmp_path):
    queue = jobqueue.read(spool_with(tmp_path, case_log("not-utf8")))
    assert queue.job("2.0")["Note"].encode(errors="surrogateescape") == b"caf\xe9 \xff"
    assert ids(queue, 'Note == "caf\udce9 \udcff"') == ["2.0"]
    assert queue.job("2.0").evaluate('strcat(Note, "!")') == "caf\udce9 \udcff!"


def test_destroying_one_job_is_not_confused_with_the_next(clean):
    append(clean, b"101 1.10 Job Machine\n101 1.11 Job Machine\n102 1.1\n102 1.10\n")
    assert ids(jobqueue.read(clean), "ClusterId == 1") == ["1.0", "1.11"]


def test_a_name_spelled_twice_keeps_its_first_spelling_through_many_updates(clean):
    append(clean, b"103 1.0 Colour 0\n" + b"".join(b"103 1.0 COLOUR %d\n105 \n106 \n" % n for n in range(2000)))
    queue = jobqueue.read(clean)
    assert dict(queue.job("1.0"))["Colour"] == 1999
    assert len(queue._state._ads[b"1.0"]) <= state._DEDUPLICATE_ABOVE


@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".zst", zstd.compress)])
def test_compressed_logs(tmp_path, suffix, compress):
    path = tmp_path / f"job_queue.log{suffix}"
    path.write_bytes(compress(CLEAN))
    assert len(jobqueue.read(path).jobs()) == 6
    path.write_bytes(compress(CLEAN)[:-9])
    with pytest.raises(jobqueue.UnreadableError, match="cut short"):
        jobqueue.read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "zero bytes"),
        (b"hello\nworld\n", "no job queue log"),
        (bytes(5000), "only zero bytes"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (CLEAN.replace(b"\n", b"\r"), "line ends"),
        (b"107 1 CreationTimestamp 1\n101 Customer.a * *\n103 Customer.a Priority 0.5\n", "no job queue log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_log_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(jobqueue.UnreadableError, match=cause):
        jobqueue.read(spool_with(tmp_path, content))


def test_permission_denied_names_the_condor_account(clean, monkeypatch):
    def denied(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(file.os, "open", denied)
    with pytest.raises(jobqueue.UnreadableError, match="condor account"):
        jobqueue.read(clean)


@pytest.mark.parametrize(
    "line",
    [
        b'103 1.0 ClaimId "<127.0.0.1:9>#1#1#sesame',
        b'103 1.0 Cla\0mId "<127.0.0.1:9>#1#1#sesame"',
        b'1O3 1.-2 Token "sesame"',
        b'103 1.0 _condor_privKey "sesame',
    ],
)
def test_damage_is_located_and_its_secret_hidden(clean, line):
    append(clean, line + b"\n")
    with pytest.raises(jobqueue.DamagedLogError) as raised:
        jobqueue.read(clean)
    assert (raised.value.line, raised.value.offset) == (58, len(CLEAN))
    assert line[:7].decode() in str(raised.value)
    assert "sesame" not in str(raised.value)


@pytest.mark.slow
def test_a_long_line_is_read_and_one_past_the_limit_refused(clean):
    append(clean, transaction(f'103 1.0 Long "{"x" * 3_000_000}"'))
    assert len(jobqueue.read(clean).job("1.0")["Long"]) == 3_000_000
    append(clean, b'103 1.0 Longer "' + b"x" * file.MAX_LINE_BYTES + b'"\n')
    with pytest.raises(jobqueue.UnreadableError, match="64 MiB"):
        jobqueue.read(clean)


@pytest.mark.slow
def test_an_expression_that_would_overflow_the_parser_stays_as_written(clean):
    append(clean, b"103 1.0 Deep " + b"1+" * 300_000 + b"1\n")
    job = jobqueue.read(clean).job("1.0")
    assert (job["Deep"], job.evaluate("Deep")) == (Expr("1+" * 300_000 + "1"), Expr("error"))
    append(clean, b"103 1.0 Deep " + b"1+" * 300_000 + b"\n")
    with pytest.raises(jobqueue.DamagedLogError):
        jobqueue.read(clean)


def test_a_copy_cut_short_and_a_larger_advertised_queue_are_warned_of(tmp_path):
    spool = spool_with(tmp_path, case_log("job-before-cluster")[:-30])
    (spool / ".schedd_classad").write_text("TotalJobAds = 5000\n")
    first, second = jobqueue.read(spool).warnings
    assert "cut short" in first
    assert "5,000" in second


def test_reading_changes_nothing(busy):
    before = tree(busy)
    jobqueue.read(busy).totals()
    assert tree(busy) == before


@given(
    st.lists(
        st.sampled_from([b'"a"', b'""', b'"\xff b"', b'"a\\"b"', b'"a\\"', b'"a" + "b"', b"undefined", b"7", b'"'])
    )
)
def test_strings_in_bulk_are_those_one_by_one(column):
    found = values.plain_strings(column)
    assert found is None or found == [values.as_str(one) if syntax.is_literal(one) else "no literal" for one in column]
    assert found is not None or set(column) - {b'"a"', b'""', b'"\xff b"', b"undefined"}


_CLAUSES = [
    "A",
    "B",
    "A > 1",
    "!B",
    'S == "x && y"',
    "A =?= 2",
    "(A || B)",
    "Nope",
    "1/0",
    "member(A, {1, 2})",
    "S",
    "0.5",
]


@given(
    st.lists(
        st.tuples(st.sampled_from(_CLAUSES), st.sampled_from(["&&", "&&", "&&", "||", "?:"])), min_size=1, max_size=4
    )
)
def test_a_constraint_taken_clause_by_clause_selects_the_same_jobs(parts):
    constraint, state = " ".join(word for part in parts for word in part)[:-3].encode(), State()
    for proc, (a, b) in enumerate(itertools.product(["0", "2", "undefined", '"s"'], ["true", "false", "error"])):
        state.apply(
            f'101 1.{proc} Job Machine\n103 1.{proc} A {a}\n103 1.{proc} B {b}\n103 1.{proc} S "x && y"\n'.encode()
        )
    table = JobTable(state)
    assert table.where(constraint).keys == [job.key for job in table if values.is_true(job.evaluated(constraint))]


def test_a_state_that_remembers_columns_forgets_them_at_a_change():
    (plain := State()).apply(b"101 1.0 Job Machine\n103 1.0 A 1\n")
    state = RememberingState(plain, ["A"])
    assert JobTable(state).raw("A", "B") == [[b"1"], [b"undefined"]]
    state.apply(b"103 1.0 A 2\n")
    assert JobTable(state).raw("A") == [[b"2"]]
    state.take_in(plain, [b"2.0"])
    assert JobTable(state).raw("A") == [[b"2", b"1"]]


def test_refusing_a_long_line_closes_none_of_the_callers_files(monkeypatch):
    monkeypatch.setattr(log_file, "MAX_LINE_BYTES", 10)
    with pytest.raises(log_file.LineTooLongError) as refused:
        log_file.LogFile.unpack([b"107 1 CreationTimestamp 1\n", b"1" * 99], "log", modified=0)
    with open(os.devnull) as mine:
        del refused
        gc.collect()
        assert mine.read() == ""
