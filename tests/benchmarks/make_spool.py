"""Write a large synthetic spool, shaped like the log of a busy HTCondor 25 access point.

    python -m tests.benchmarks.make_spool JOBS DIR [SEED]

The log is a compacted queue of JOBS jobs followed by traffic: half as many jobs start,
report usage, and mostly finish, while new clusters arrive. It prints the
counts at the end, known from the generator's own bookkeeping. No job has a ClaimId, so
a real schedd loads the spool without trying to reach an execute node.
"""

import json
import random
import sys
import time
from collections import Counter, deque
from pathlib import Path
from typing import TextIO

IDLE, RUNNING, COMPLETED, HELD = 1, 2, 4, 5
ZEROED = """CommittedTime CommittedSlotTime CommittedSuspensionTime CumulativeSlotTime
CumulativeSuspensionTime CurrentHosts ExitStatus JobNotification JobPrio JobSubmitMethod
LastSuspensionTime NumCkpts NumJobCompletions NumJobStarts NumRestarts NumSystemHolds
TotalSuspensions RemoteSysCpu RemoteUserCpu RemoteWallClockTime Rank""".split()
USAGE = """BlockReadKbytes BlockReads BlockWriteKbytes BlockWrites ImageSize_RAW ResidentSetSize_RAW
DiskUsage_RAW RecentBlockReads RecentBlockWrites StatsLifetimeStarter ScratchDirFileCount""".split()
AT_START = """ShadowBday JobStartDate JobCurrentStartDate LastMatchTime LastJobLeaseRenewal
EnteredCurrentStatus""".split()


class Traffic:
    def __init__(self, out: TextIO, seed: int, sizes: tuple[int, ...] = (1, 1, 10, 50, 100, 500)) -> None:
        self.out, self.random, self.sizes = out, random.Random(seed), sizes
        self.now, self.next_cluster = 1_790_000_000.0, 1
        self.owners: int | None = None  # who take turns. Otherwise a few have most of the jobs
        self.status: dict[str, int] = {}
        self.owner: dict[str, str] = {}
        self.left: Counter[str] = Counter()
        self.flocked: set[str] = set()
        self.idle: deque[str] = deque()

    def commit(self, records: str) -> None:
        self.now += 0.02
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self.now))
        self.out.write(f"105 \n{records}106 # {stamp}.{int(self.now % 1 * 1e6):06}\n")

    @staticmethod
    def sets(key: str, **attributes: object) -> str:
        return "".join(f"103 {key} {name} {value}\n" for name, value in attributes.items())

    def cluster(self, size: int) -> str:
        number, now = self.next_cluster, int(self.now)
        self.next_cluster += 1
        group = self.next_cluster % self.owners if self.owners else int(self.random.paretovariate(1.2)) % 40
        owner = f"group{group:02}"
        self.owner[str(number)], self.left[str(number)] = owner, size
        records = [
            f"101 0{number}.-1 Job Machine\n",
            self.sets(
                f"0{number}.-1",
                ClusterId=number,
                Owner=f'"{owner}"',
                User=f'"{owner}@example.org"',
                QDate=now,
                JobUniverse=5,
                Cmd=f'"/home/{owner}/run.sh"',
                Iwd=f'"/home/{owner}/batch{number}"',
                In='"/dev/null"',
                MinHosts=1,
                MaxHosts=1,
                JobLeaseDuration=2400,
                RequestCpus=self.random.choice((1, 1, 4, 8)),
                RequestMemory=self.random.choice((512, 2048, 8192)),
                RequestDisk="DiskUsage",
                DiskUsage=45,
                ImageSize=45,
                TotalSubmitProcs=size,
                LeaveJobInQueue="false",
                ShouldTransferFiles='"YES"',
                JobBatchName=f'"batch{number}"',
                Environment=f'"HOME=/home/{owner} BATCH={number} PATH=/usr/local/bin:/usr/bin:/bin"',
                Requirements='(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)'
                " && (TARGET.Memory >= RequestMemory) && (TARGET.HasFileTransfer)",
                **dict.fromkeys(ZEROED, 0),
            ),
        ]
        for proc in range(size):
            key, held = f"{number}.{proc}", self.random.random() < 0.05
            self.status[key] = HELD if held else IDLE
            records += [
                f"101 {key} Job Machine\n",
                self.sets(
                    key,
                    ProcId=proc,
                    JobStatus=self.status[key],
                    GlobalJobId=f'"ap1@example.org#{key}#{now}"',
                    Args=f'"--seed {self.random.getrandbits(30)} --part {proc}"',
                    Out=f'"out/{key}.out"',
                    Err=f'"out/{key}.err"',
                    TransferInput=f'"data/part{proc}.root,config.json"',
                    EnteredCurrentStatus=now,
                ),
            ]
            if held:
                records.append(self.sets(key, HoldReason='"Transfer input files failure"', HoldReasonCode=13))
            else:
                self.idle.append(key)
        return "".join(records)

    def start(self, key: str) -> None:
        node, now = self.random.randrange(5000), int(self.now)
        self.status[key] = RUNNING
        self.commit(self.sets(key, OrigMaxHosts=1, LastJobStatus=IDLE, JobStatus=RUNNING, CurrentHosts=1))
        match = self.sets(
            key,
            RemoteHost=f'"slot1_{node % 64}@node{node}.example.org"',
            NumJobMatches=1,
            JobRunCount=1,
            NumShadowStarts=1,
            PublicClaimId=f'"<127.0.0.1:9>#{now}#{node}#..."',
            **dict.fromkeys(AT_START, now),
        )
        if self.random.random() < 0.2:
            self.flocked.add(key)
            match += self.sets(key, RemotePool='"cm.example.net"')
        self.commit(match + f"104 {key} VacateReason\n104 {key} VacateReasonCode\n")

    def report(self, key: str) -> None:
        usage = {name: self.random.getrandbits(20) for name in USAGE}
        self.commit(
            self.sets(
                key,
                LastJobLeaseRenewal=int(self.now),
                CpusUsage=self.random.random(),
                MemoryUsage="((ResidentSetSize + 1023) / 1024)",
                **usage,
            )
        )

    def finish(self, key: str) -> None:
        self.commit(
            self.sets(key, ExitCode=0, LastJobStatus=RUNNING, JobStatus=COMPLETED, CompletionDate=int(self.now))
        )
        self.commit("".join(f"104 {key} {name}\n" for name in ("PublicClaimId", "RemoteHost", "RemotePool")))
        number = key.partition(".")[0]
        self.left[number] -= 1
        self.commit(f"102 {key}\n" + ("" if self.left[number] else f"102 0{number}.-1\n"))
        del self.status[key]
        self.flocked.discard(key)

    def write(self, jobs: int) -> None:
        self.out.write(f"107 7 CreationTimestamp {int(self.now)}\n101 0.0 Job Machine\n")
        while len(self.status) < jobs:
            self.out.write(self.cluster(self.random.choice(self.sizes)))
        self.out.write(self.sets("0.0", UidDomain='"example.org"', NextClusterNum=self.next_cluster))
        running: deque[str] = deque()
        for _ in range(jobs // 2):
            running.append(self.idle.popleft())
            self.start(running[-1])
            self.report(running[-1])
            for _ in range(2):
                self.report(running[self.random.randrange(min(len(running), 500))])
            if len(running) > jobs // 10:
                self.finish(running.popleft())
            if len(self.status) < jobs:
                self.commit(
                    self.cluster(self.random.choice(self.sizes)) + self.sets("0.0", NextClusterNum=self.next_cluster)
                )

    def truth(self) -> dict[str, int]:
        counts = Counter(self.status.values())
        return {
            "jobs": len(self.status),
            "idle": counts[IDLE],
            "running": counts[RUNNING],
            "held": counts[HELD],
            "flocked": len(self.flocked),
        }


def make_spool(spool: Path, jobs: int, seed: int = 1, owners: int | None = None) -> dict[str, int]:
    spool.mkdir(parents=True, exist_ok=True)
    with (spool / "job_queue.log").open("w") as out:
        traffic = Traffic(out, seed)
        traffic.owners = owners
        traffic.write(jobs)
    (spool / "spool_version").write_text("minimum compatible spool version 1\ncurrent spool version 1\n")
    return traffic.truth()


if __name__ == "__main__":
    print(json.dumps(make_spool(Path(sys.argv[2]), int(sys.argv[1]), *map(int, sys.argv[3:]))))
