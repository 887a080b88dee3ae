"""A program that asks a collector, or a schedd itself, for some ads, and prints them as JSON.

It runs as a process of its own, because a daemon can hang, and because HTCondor's library ends the process on a broken
configuration. It imports nothing of ours. Its request comes on standard input: ``address``, ``kind``, ``names`` and
``constraint``. Of the kind ``Job``, one ad is enough.
"""

import json
import os
import sys


def main() -> None:
    request, answer = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library prints some complaints there
    if not (os.environ.get("CONDOR_CONFIG") or os.path.exists("/etc/condor/condor_config")):
        os.environ["CONDOR_CONFIG"] = "/bin/echo NETWORK_HOSTNAME=localhost |"  # or it would wait for a dead DNS
    import htcondor2

    address, kind, names, constraint = (request[field] for field in ("address", "kind", "names", "constraint"))
    if kind == "Job":
        schedd = htcondor2.Schedd(
            htcondor2.classad.ClassAd({"MyAddress": address, "CondorVersion": htcondor2.version()})
        )
        ads = schedd.query(constraint, names, limit=1)
    else:
        ads = htcondor2.Collector(address).query(getattr(htcondor2.AdType, kind), constraint, names)
    json.dump([[str(ad.get(name, "")) for name in names] for ad in ads], answer)
    answer.flush()


if __name__ == "__main__":
    main()
