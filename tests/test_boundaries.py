"""Facts that have one home in the source. import-linter holds the layers; these are what it cannot see."""

import re
from collections import Counter

import pytest

from tests.support.spools import ROOT

SOURCES = sorted(path for folder in ("jobqueue", "replay", "tools") for path in (ROOT / folder).rglob("*.py"))
INDEX_COLUMNS = "replay/jobqueue_replay/index/columns.py"
READING_A_STATUS = {INDEX_COLUMNS, "jobqueue/history_format/read_event_log.py"}
# Those in jobqueue only say what a spool is doing.
KINDS_OF_FENCE = {f"jobqueue/spool/{name}.py" for name in ("layout", "liveness", "fence")} | {
    "tools/jobqueue_tools/safety/ownership.py"
}


@pytest.mark.parametrize(
    ("spelling", "homes"),
    [
        (r"(?<![\w.,])10(?:[1-7](?![\w,])|\[|\(\?|\(\[)", {"jobqueue/log/records.py"}),
        (r"\._ads\b|\._own\b", {f"jobqueue/model/{name}.py" for name in ("state", "ad", "table", "overlay", "stored")}),
        (r"[\"']NextClusterNum[\"']", {"jobqueue/model/cluster_counter.py"}),
        (r"[\"']JobStatus[\"']: ", {"jobqueue/model/lifecycle.py", "jobqueue/store/submission.py", *READING_A_STATUS}),
        (r"10000|subproc0|condor_submit\\?\.|[\"']\.schedd_\w*[\"'*]", {"jobqueue/spool/layout.py"}),
        (r"\.kind (is|in|not in|==)[^:\n]*Kind\.(MANUAL|SUPERSEDED|STANDBY)", KINDS_OF_FENCE),
    ],
    ids=["opcodes", "how ads are kept", "the cluster counter", "changes of status", "the spool's layout", "fences"],
)
def test_one_home(spelling, homes):
    assert {str(path.relative_to(ROOT)) for path in SOURCES if re.search(spelling, path.read_text())} == homes


def test_no_folder_outgrows_a_glance():
    assert [
        folder
        for folder, modules in Counter(path.parent for path in SOURCES if path.stem != "__init__").items()
        if modules > 15
    ] == []
