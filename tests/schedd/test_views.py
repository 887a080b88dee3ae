"""`q` beside the schedd's own condor_q, on a queue with every kind of job."""

import os
import re
from contextlib import ExitStack, suppress
from xml.etree import ElementTree

import pytest

from tests.support.cli import run
from tests.support.processes import eventually
from tests.support.site import Site, description

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting for the jobs' owner takes root")

PRINT_FORMAT = """# a site's own view
SELECT
   ClusterId AS " ID" NOSUFFIX WIDTH 5 PRINTF "%4d."
   ProcId AS " " NOPREFIX WIDTH 3 PRINTF "%-3d"
   Owner AS OWNER WIDTH -6 PRINTAS OWNER
   QDate AS "  SUBMITTED" WIDTH 11 PRINTAS QDATE
   JobStatus AS ST PRINTAS JOB_STATUS
   JobPrio AS PRI
   RequestMemory AS MEM PRINTAS READABLE_MB
   RequestMemory/3.0 AS R PRINTF %.2f
   RemoteHost AS HOST WIDTH -12 OR ??
   JobUniverse AS U PRINTAS JOB_UNIVERSE
   HoldReasonCode AS C PRINTF %3d OR -
   Cmd AS CMD WIDTH 0 PRINTAS JOB_DESCRIPTION
WHERE JobUniverse != 7
SUMMARY STANDARD
"""
FORMATS = (
    "%d. ClusterId %-3d ProcId %22s| RemoteHost %s| JobPrio %.1f| RequestCpus %V| Owner %5d Nope %s| Void %r\\n Rank"
)
VIEWS = [
    *(
        view.split()
        for view in ("-batch", "-batch 1", "-batch 5.1", "-ba -r", "-batch 99", "-nobatch -dag", "-nob -da 1")
    ),
    *(
        view.split()
        for view in ("-factory", "-factory -af ClusterId JobMaterializeLimit", "-grid", "-run", "-pr site.pr")
    ),
    ["-af:h", "Owner", "RemoteHost", "Odd", "RequestCpus / 2.0"],
    [word for pair in re.findall(r"(\S+) (\S+)", FORMATS) for word in ("-format", *pair)],
]


def timeless(text):
    return re.sub(r"-- S.*|\d\+\d\d:\d\d:\d\d|Total for pooluser.*\n", "", text)


def in_any_order(xml):
    return [sorted(ElementTree.tostring(one).strip() for one in ad) for ad in ElementTree.fromstring(xml)]


@pytest.mark.parametrize("version", [23, 25])
def test_each_view_is_condor_qs(new_pool, version, monkeypatch):
    with ExitStack() as held:
        site = Site(new_pool(version), held)
        point = site.access_point(new_pool(version), "127.0.0.1", "GRIDMANAGER = /bin/false")
        point.start()
        pool, waits = point.pool, "requirements = false"
        for node in ("first", "inner", "last"):
            site.manager.write(f"{node}.sub", description(node, count=1 + (node == "inner")))
        site.manager.write("inner.dag", "JOB I inner.sub\n")
        site.manager.write(
            "outer.dag",
            "JOB F first.sub\nSUBDAG EXTERNAL S inner.dag\nJOB L last.sub\nPARENT F CHILD S\nPARENT S CHILD L\n",
        )
        site.manager.write("site.pr", PRINT_FORMAT + "GROUP BY JobStatus\n" * (version == 25))  # 23 ignores it
        pool.output("condor_submit_dag", "outer.dag")
        site.let_end("first")
        site.wait_until_running("inner")
        pool.submit(
            description(
                "some", f'{waits}\n+Odd = "größer <&>"\n+Void = undefined\n+Nested = [a = {{1, 2.5}}; b = c + 1]', 3
            )
        )
        for extra in ("hold = true", waits):
            pool.submit(description("named", f"{extra}\nbatch_name = survey", 2))
        pool.submit(description("made", f"{waits}\nmax_materialize = 2", 5))
        pool.submit(description("unmade", f"{waits}\nmax_materialize = 1", 5))
        eventually(lambda: "9.0" in pool.ids())
        pool.output("condor_hold", "9")
        pool.submit(description("local", "universe = local"))
        grid = "universe = grid\ngrid_resource = condor ap9.example.org cm.example.org\nhold = true"
        pool.submit(description("grid", f'{grid}\n+GridJobStatus = "IDLE"\n+GridJobId = "condor ap9 cm 12.0"'))
        pool.output("condor_rm", "5.0", "9.0")
        site.wait_until_running("local")
        monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
        monkeypatch.chdir(site.users)

        def both(words):
            return run("q", *words).stdout, pool.output("condor_q", "-allusers", *words)

        for words in VIEWS:
            # The log trails the schedd by some seconds.
            with suppress(AssertionError):
                eventually(lambda words=words: len(set(map(timeless, both(words)))) == 1, 8)
            ours, theirs = map(timeless, both(words))
            assert ours == theirs, words
        ours, theirs = map(in_any_order, both(["5", "-xml", "-attributes", "Odd,Nested,Requirements,Rank,TransferIn"]))
        assert ours == theirs
