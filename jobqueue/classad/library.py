"""``classad2``, set up as HTCondor's daemons and tools have it. Import this late: it costs 35 ms."""

import sys
from types import ModuleType

import classad2


def _parse_a_first_ad() -> None:
    """Only then does the library learn MY, CurrentTime and functions such as stringListMember.

    For that it imports ``htcondor2``, only to find itself there, once. The real one would read this host's
    configuration, and wait for minutes if DNS is down.
    """
    stand_in = ModuleType("htcondor2")
    vars(stand_in)["classad"] = classad2
    sys.modules.setdefault("htcondor2", stand_in)
    try:
        classad2.parseOne("A = 1", classad2.ParserType.Old)
    finally:
        if sys.modules["htcondor2"] is stand_in:
            del sys.modules["htcondor2"]


_parse_a_first_ad()

__all__ = ["classad2"]
