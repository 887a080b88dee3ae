"""What an administrator should do about each cause of a hold, and what its owner is told."""

from typing import NamedTuple

from jobqueue.model.review import Why

FACTORY = "factory"


class Advice(NamedTuple):
    for_administrator: str
    for_owner: str


ADVICE: dict[str, Advice] = {
    Why.FINISHED: Advice(
        "It has ended already. Settle it with --finished, or with --rerun if its output is lost.",
        "These jobs ended just before the outage, but the restored queue did not know that. If their output is there, "
        "remove them. If it is not, release them, and they run again.",
    ),
    Why.STARTED: Advice(
        "That run cannot deliver its output. --rerun starts the job again, once the run must have ended. "
        "Use --finished if the job writes its results itself, and they are there.",
        "These jobs started just before the outage, and the restored queue cannot reach those runs. Release them if "
        "they may run again. They start once the earlier runs must have ended.",
    ),
    Why.UNVERIFIED: Advice(
        "Look for its output, or ask its owner. Use --finished if it has run, and --rerun if it has not, or if a "
        "second run does no harm.",
        "These jobs may have run just before the outage, and nothing tells whether they did. Look for their output. "
        "Remove those that have run, and release the others.",
    ),
    Why.HELD: Advice(
        "It was put on hold for a cause that only its event log has. Use --rerun once that is mended.",
        "These jobs were put on hold just before the outage. Their event logs say why. Mend that, and release them.",
    ),
    Why.MOVED: Advice(
        "Another spool has this job. Take this copy of it out with --finished, which writes to no event log. "
        "--rerun takes it only if you name it or its cluster.",
        "These jobs were moved to another access point, and these are second copies of them. Leave them as they are.",
    ),
    Why.SAME_KEY: Advice(
        "Both spools took a job under this key. Remove this one if it is the same work, and use --rerun if it is not.",
        "These jobs have the same keys as others in the spool that they moved to. Release those that are other work.",
    ),
    Why.DAG: Advice(
        "Settle its nodes first. With --rerun it then goes on from its nodes' log. If that log names lost nodes, it "
        "ends with a rescue file, and its owner submits it again. If the log is stale, nodes run again. "
        "One that would start over is released only if you name it.",
        "These DAGs cannot go on by themselves without repeating nodes, or failing. Compare their nodes' logs with "
        "their output before you release them.",
    ),
    Why.PARALLEL: Advice(
        "A parallel job is settled as a whole. --rerun takes it once its old nodes must have ended.",
        "These parallel jobs have lost touch with their nodes. Release them once those nodes have ended.",
    ),
    Why.MISSING_FILES: Advice(
        "Bring its files back, and use --rerun. If they are gone, its owner must submit it again.",
        "Files that these jobs need were not restored. Unless they are back, remove the jobs and submit them again.",
    ),
    Why.DAMAGED: Advice(
        "Check its attributes with `jobqueue q -long`, and use --rerun if they are whole and it has not run.",
        "The queue's record of these jobs was damaged. Check them with condor_q -long, and release those that are "
        "right and have not run.",
    ),
    Why.UNDELETED: Advice(
        "Use --rerun if it should not have been removed.",
        "These jobs were removed, and have been brought back. Release those that you still want.",
    ),
    FACTORY: Advice(
        "Find out which of its later jobs have run. --rerun lets it go on from its JobMaterializeNextProcId, and "
        "condor_rm gives the rest up.",
        "These clusters have jobs yet to be made, some of which may have run just before the outage. They make no "
        "more until you release the cluster.",
    ),
}
