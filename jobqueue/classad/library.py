"""``classad2``, set up as HTCondor's daemons and tools have it. Import this late: it costs 35 ms."""

import classad2

# Only when it first parses an old-style ad does the library learn MY, CurrentTime and functions such as
# stringListMember. Until then they give undefined or error.
classad2.parseOne("A = 1", classad2.ParserType.Old)

__all__ = ["classad2"]
