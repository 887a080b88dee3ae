"""Seeded damage to a log, of the kinds that disks, copies and editors do."""

import io
import random
import re

from tests.benchmarks.make_spool import Traffic
from tests.support.pool import without_addresses
from tests.support.spools import CLEAN, SAMPLES, case_log


def originals():
    generated = io.StringIO()
    Traffic(generated, seed=3, sizes=(1, 2, 5)).write(20)
    recorded = ("busy-25", "busy-23", "rotated-25", "drained-25")
    logs = [(SAMPLES / name / "spool/job_queue.log").read_bytes() for name in recorded]
    return [CLEAN, case_log("job-before-cluster"), *map(without_addresses, [generated.getvalue().encode(), *logs])]


def damaged(seed, logs):
    chance = random.Random(seed)
    log, done = chance.choice(logs), []
    for _ in range(chance.choice((1, 1, 1, 2, 3))):
        harm = chance.choice(HARMS)
        log = harm(log, _spot(log, chance), chance) or log
        done.append(harm.__name__)
    return log, "+".join(done)


def _spot(log, chance):
    """Half the time near what matters most: markers, new ads, and the attributes that a schedd needs."""
    weighty = [found.start() for found in re.finditer(rb"(?m)^10[12567]|ClusterId|ProcId|Owner|Universe|NextCl", log)]
    if weighty and chance.random() < 0.5:
        return min(max(chance.choice(weighty) + chance.randrange(-8, 16), 0), len(log) - 1)
    return chance.randrange(len(log))


def _line_around(log, spot):
    return log.rfind(b"\n", 0, spot) + 1, log.find(b"\n", spot) + 1 or len(log)


def flipped_bit(log, spot, chance):
    return log[:spot] + bytes([log[spot] ^ 1 << chance.randrange(8)]) + log[spot + 1 :]


def changed_byte(log, spot, chance):
    return log[:spot] + bytes([chance.choice(b'\0\n\r \t"\\#-.019(\xff')]) + log[spot + 1 :]


def zeroed_block(log, spot, chance):
    size = min(chance.choice((8, 64, 512, 4096)), len(log) - spot)
    return log[:spot] + bytes(size) + log[spot + size :]


def cut_end(log, spot, chance):
    return log[:spot]


def cut_middle(log, spot, chance):
    return log[:spot] + log[spot + chance.choice((1, 3, 20, 300)) :]


def full_disk(log, spot, chance):
    resumed = log.find(b"\n105 \n", spot)
    return resumed > 0 and log[:spot] + log[resumed + 1 :]


def joined_lines(log, spot, chance):
    _, end = _line_around(log, spot)
    return log[: end - 1] + log[end:]


def doubled_line(log, spot, chance):
    start, end = _line_around(log, spot)
    return log[:end] + log[start:]


def missing_line(log, spot, chance):
    start, end = _line_around(log, spot)
    return log[:start] + log[end:]


HARMS = (
    flipped_bit,
    changed_byte,
    zeroed_block,
    cut_end,
    cut_middle,
    full_disk,
    joined_lines,
    doubled_line,
    missing_line,
)


def jobs_named(log):
    """The jobs that a log creates and never destroys, read without the code under test."""
    key = rb"([1-9]\d{0,8}\.(?:0|[1-9]\d{0,8}))"
    # "101 2.105 " is half a key and then the next record, and names no job.
    created = {*re.findall(rb"(?m)^101 %s(?: Job|(?<!10[1-6])\s)" % key, log)}
    destroyed = {*re.findall(rb"(?m)^102 %s\s" % key, log)}
    # A destroy can also be the readable end of a damaged line.
    destroyed |= {*re.findall(rb"102 ([1-9]\d*\.\d+)\n", log)}
    return {job.decode() for job in created - destroyed}
