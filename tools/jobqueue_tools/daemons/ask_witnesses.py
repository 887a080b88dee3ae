"""A program that asks a collector, or a schedd itself, for some ads, and prints them as JSON.

It runs as a process of its own, because a daemon can hang, and because HTCondor's library ends the process on a broken
configuration. It imports nothing of ours. Its request comes on standard input: ``address``, ``kind`` and ``names``.
"""

import json
import os
import sys


def main() -> None:
    request, answer = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library prints some complaints there
    if not (os.environ.get("CONDOR_CONFIG") or os.path.exists("/etc/condor/condor_config")):
        os.environ["CONDOR_CONFIG"] = os.devnull
    import htcondor2

    kind, names = getattr(htcondor2.AdType, request["kind"]), request["names"]
    ads = htcondor2.Collector(request["address"]).query(kind, projection=names)
    json.dump([[str(ad.get(name, "")) for name in names] for ad in ads], answer)
    answer.flush()


if __name__ == "__main__":
    main()
