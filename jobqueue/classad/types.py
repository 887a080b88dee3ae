"""The two things that an ad is made of. At run time they are plain ``str`` and ``bytes``, so they cost nothing."""

from typing import NewType

# An attribute's name. Whatever takes one ignores its letter case.
Name = str

# An expression in the log's syntax, exactly as it is written there. A string has its quotes.
Value = NewType("Value", bytes)

# By lower-case name: the name as it was first spelled, and the value.
Attributes = dict[Name, tuple[Name, Value]]
