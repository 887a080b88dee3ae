"""The fast path against the general one, and both against a plain model."""

import os
import random
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobqueue
from jobqueue import second_core
from jobqueue.classad import syntax
from jobqueue.log import fast_scan, file, records
from jobqueue.log.file import LogFile
from jobqueue.log.scanner import Scanner
from jobqueue.model import packed, table
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from tests.support.spools import CLEAN, spool_with

KEYS = st.sampled_from([b"0.0", b"1.1", b"1.10", b"01.-1", b"1.-1", b"01.01", b"1.-2", b"-1.-1", b"7.-100", b"0.3"])
NAMES = st.sampled_from([b"A", b"a", b"Ab", b"JobStatus", b"MyType"])
VALUES = st.sampled_from(
    [b"1", b"-2", b"0.5", b'"x y"', b'"c:\\"', b'"\\"q\\""', b"a + 1", b'"\xff"', b'"103 1.1 A 9"']
)
GAPS = st.sampled_from([b" ", b" ", b" ", b"\t", b"  "])
FIELDS = st.one_of(
    st.tuples(st.just(b"101"), KEYS, st.sampled_from([b"Job", b"(empty)"]), st.just(b"Machine")),
    st.tuples(st.just(b"102"), KEYS),
    st.tuples(st.just(b"103"), KEYS, NAMES, VALUES),
    st.tuples(st.just(b"103"), KEYS, NAMES, VALUES),
    st.tuples(st.just(b"104"), KEYS, NAMES),
    st.sampled_from([(b"105 ",), (b"106 ",), (b"106 # 2026-12-25T17:18:12.466512 NONDURABLE",)]),
)
PIECES = [
    b"103 ",
    b"101 ",
    b"102 ",
    b"104 ",
    b"105 ",
    b"106 ",
    b"1.1",
    b"01.-1",
    b"1.-1",
    b"A",
    b" ",
    b'"',
    b"\\",
    b"0",
]
PIECES += [b"1", b".", b"-", b"\r", b"\0", b"\t", b"true", b"is", b"#", b"(", b"\xff", b"103 1.1 A ", b"e", b"Job"]


def modelled(all_fields):
    table, pending = {}, None

    def play(kind, key, name=b"", value=b""):
        key, name = tuple(map(int, key.split(b"."))), name.decode()
        if kind == b"101":
            implied = {"mytype": ("MyType", b'"Job"'), "targettype": ("TargetType", b'"Machine"')}
            table.setdefault(key, implied if name == "Job" else {})
        elif kind == b"102":
            table.pop(key, None)
        elif kind == b"103" and key in table:
            table[key][name.lower()] = (table[key].get(name.lower(), (name,))[0], value)
        elif key in table:
            table[key].pop(name.lower(), None)

    for fields in all_fields:
        if fields[0].startswith(b"105"):
            pending = pending or []
        elif fields[0].startswith(b"106"):
            for one in pending or ():
                play(*one)
            pending = None
        elif pending is None:
            play(*fields)
        else:
            pending.append(fields)
    return table


def contents(state):
    return {tuple(map(int, key.split(b"."))): state.ad(key).attributes() for key in state.all_keys()}


def log_of(data):
    return LogFile.unpack([data], "log", modified=0)


@given(st.lists(st.tuples(FIELDS, GAPS), max_size=60), st.integers(16, 400))
def test_replay_equals_a_plain_model_at_any_block_size(lines, block_bytes):
    lines = [((b"101", b"0.0", b"Job", b"Machine"), b" "), *lines]
    data = b"".join(gap.join(fields) + b"\n" for fields, gap in lines)
    expected = modelled(fields for fields, _ in lines)
    with mock.patch.object(file, "BLOCK_BYTES", block_bytes), log_of(data) as log:
        reading, singly, scanner = replay(log), State(), Scanner(log)
        for commit in scanner.commits():
            singly.apply(commit.records)
    assert contents(reading.state) == contents(singly) == expected
    assert scanner.offset == reading.position.offset
    with log_of(b"".join(reading.state.compacted(2, 1)) + b"104 0.0 None\n") as compacted:
        assert contents(replay(compacted).state) == expected


def test_whatever_the_fast_path_lets_through_the_general_one_returns_unchanged():
    chance = random.Random(0)
    lines = {b"".join(chance.choices(PIECES, k=chance.randint(1, 5))) + b"\n" for _ in range(60_000)}
    lines |= {b"103 1.1 A " + line for line in list(lines)[:20_000]}
    with log_of(b"".join(sorted(lines))) as log:
        canonical = b"".join(piece.data for piece in fast_scan.pieces(log, 0, log.size) if piece.canonical)
    passed = [line + b"\n" for line in canonical.split(b"\n")[:-1]]
    assert len(passed) > 100
    assert [records.read_line(line) for line in passed] == [(line, ()) for line in passed]


@pytest.mark.parametrize(
    "value", [b"(A > 0) 105 ", b"1; b=2", b"1); a=(2", b"1]", b'"a" "b"', b"010", b"0x1F", b'"a\\" ', b""]
)
def test_values_that_a_schedd_refuses(value):
    assert not syntax.is_valid(value)


@pytest.mark.parametrize("helper_dies", [False, True])
def test_a_second_process_changes_no_answer(tmp_path, monkeypatch, helper_dies):
    judge, judges = fast_scan._all_canonical, tmp_path / "judges"
    this_process = os.getpid()

    def noted(block):
        with judges.open("a") as notes:
            print(os.getpid(), file=notes)
        if helper_dies and os.getpid() != this_process:
            os._exit(1)
        return judge(block)

    monkeypatch.setattr(fast_scan, "_HELPER_ABOVE", 0)
    monkeypatch.setattr(fast_scan, "_SPAN_BYTES", 200)
    monkeypatch.setattr(second_core, "_has_answer", lambda *_, **__: True)  # or who judges which block is by chance
    monkeypatch.setattr(second_core, "_may_fork", lambda _: True)
    monkeypatch.setattr(fast_scan, "_all_canonical", noted)
    monkeypatch.setattr(file, "BLOCK_BYTES", 64)
    assert len(jobqueue.read(spool_with(tmp_path, CLEAN)).jobs()) == 6
    by_us, by_helper = Counter(), Counter()
    for pid in map(int, judges.read_text().split()):
        (by_us if pid == this_process else by_helper)[pid] += 1
    assert len(by_helper) == 1
    # With a helper at work, only the block with the header, which is no canonical line, is judged here again.
    assert by_us.total() > 10 if helper_dies else by_us.total() == 1 < by_helper.total()
    for damaged_key in (b"1.0", b"1.1", b"2.0", b"2.1", b"3.0", b"3.1"):
        with pytest.raises(jobqueue.DamagedLogError):
            jobqueue.read(spool_with(tmp_path, CLEAN.replace(damaged_key + b" JobStatus 1", damaged_key + b" A (")))


@given(st.lists(st.tuples(NAMES, st.sampled_from([b"1", b"2", b""])).map(b" ".join), max_size=12), st.integers(0, 12))
def test_an_ad_comes_out_the_same_whenever_it_was_deduplicated(changes, cut):
    whole, early = (b"\n".join([records.JOB_TYPES, *some]) for some in (changes, changes[:cut]))
    assert packed.attributes(packed.deduplicated(whole)) == packed.attributes(whole)
    assert packed.deduplicated(b"\n".join([packed.deduplicated(early), *changes[cut:]])) == packed.deduplicated(whole)


CHANGES = st.tuples(st.sampled_from([b"01.-1", b"1.0", b"1.1", b"2.0"]), NAMES, st.sampled_from([b"1", b'"x"', b""]))


@given(st.lists(CHANGES, max_size=12), st.integers(1, 3))
def test_a_column_has_each_jobs_value(changes, at_a_time):
    state, names = State(), ("a", "AB", "jobstatus", "MyType", "Absent")
    state.apply(b"".join(records.create(key) for key in (b"01.-1", b"1.0", b"2.0", b"1.1")))
    for key, name, value in changes:
        state.apply(records.changes(key, {name.decode(): value or None}))
    with mock.patch.object(table, "_JOBS_AT_A_TIME", at_a_time):
        columns = (jobs := table.JobTable(state)).raw(*names)
    assert columns == [[job.raw(name) or b"undefined" for job in jobs] for name in names]
