"""``classad2``, set up as HTCondor's daemons and tools have it. Import this late: it costs 35 ms.

Left to itself it would import ``htcondor2`` for that, which reads this host's configuration, and waits for minutes if
DNS is down.
"""

import ctypes
import sys
from types import ModuleType

import classad2


def _make_a_first_ad() -> None:
    """The library looks its own class up through ``htcondor2``, once."""
    stand_in = ModuleType("htcondor2")
    vars(stand_in)["classad"] = classad2
    sys.modules.setdefault("htcondor2", stand_in)
    try:
        classad2.parseOne("A = 1", classad2.ParserType.Old)
    finally:
        if sys.modules["htcondor2"] is stand_in:
            del sys.modules["htcondor2"]


_make_a_first_ad()
# ClassAdReconfig() teaches it MY, CurrentTime and functions such as stringListMember.
ctypes.CDLL(classad2.classad2_impl.__file__)._Z15ClassAdReconfigv()

__all__ = ["classad2"]
