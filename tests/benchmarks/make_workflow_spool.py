"""Write the spool of a workflow site: one cluster a job, each with expressions of its own.

    python -m tests.benchmarks.make_workflow_spool JOBS DIR [SHAPES]

Each cluster's ad is that of a recorded DAG node, with its own literals. With SHAPES, the requirements differ in their
form too, in so many ways.
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path

from tests.support.spools import BUSY, spool_with

NODE = "103 019.-1 "
WISHES = [
    *(f"TARGET.Has{what}" for what in ("Singularity", "Docker", "CVMFS", "AVX2", "Java", "Scratch", "Infiniband")),
    "TARGET.GPUs >= {}",
    "TARGET.Mips > {} * RequestCpus",
    'regexp("rack{}", TARGET.Rack)',
    '(TARGET.OpSysAndVer == "EL{}" || isUndefined(TARGET.OpSysAndVer))',
    "(TARGET.TimeToLive ?: 0) > {} + 600",
    '!stringListMember("tag{}", TARGET.Tags)',
    "TARGET.LoadAvg < 0.{}",
]


def make_workflow_spool(spool, jobs, shapes=1):
    chance, statuses = random.Random(1), Counter()
    lines = (BUSY / "job_queue.log").read_text(errors="replace").splitlines()
    recorded = dict(line.removeprefix(NODE).split(" ", 1) for line in lines if line.startswith(NODE))
    header = f"107 2 CreationTimestamp 1790000000\n101 0.0 Job Machine\n103 0.0 NextClusterNum {jobs + 1}\n"
    with (spool_with(spool, header.encode()) / "job_queue.log").open("a") as log:
        for cluster in range(1, jobs + 1):
            owner, name, shape = (
                f"group{chance.randrange(40):02}",
                f"node{chance.getrandbits(40):x}",
                chance.randrange(shapes),
            )
            statuses[status := 5 if chance.random() < 0.05 else 1] += 1
            wishes = [wish.format(chance.randrange(1, 999)) for bit, wish in enumerate(WISHES) if shape >> bit & 1]
            own = [f'(TARGET.Machine =!= "{name}")', "member(TARGET.Site,DesiredSites)", *wishes]
            ad = recorded | {
                "ClusterId": cluster,
                "Owner": f'"{owner}"',
                "User": f'"{owner}@example.org"',
                "JobStatus": status,
                "QDate": 1790000000 + cluster,
                "DAGNodeName": f'"{name}"',
                "DesiredSites": "{ " + ", ".join(f'"site{chance.randrange(200)}"' for _ in range(6)) + " }",
                "Arguments": rf'"--node {name} --config {{\"events\": {chance.randrange(10**6)}}}"',
                "RequestMemory": f"ifThenElse(MemoryUsage =!= undefined,MemoryUsage * 2,{chance.randrange(500, 9000)})",
                "Requirements": " && ".join([*own, recorded["Requirements"]]),
            }
            job = {"ProcId": 0, "JobStatus": status, "GlobalJobId": f'"ap1@example.org#{cluster}.0#{ad["QDate"]}"'}
            for key, attributes in ((f"0{cluster}.-1", ad), (f"{cluster}.0", job)):
                log.write(f"101 {key} Job Machine\n" + "".join(f"103 {key} {n} {v}\n" for n, v in attributes.items()))
        log.write(f"105 \n103 0.0 NextClusterNum {jobs + 1}\n106 \n")
    return {"jobs": jobs, "idle": statuses[1], "running": 0, "held": statuses[5], "flocked": 0}


if __name__ == "__main__":
    print(json.dumps(make_workflow_spool(Path(sys.argv[2]), int(sys.argv[1]), *map(int, sys.argv[3:]))))
