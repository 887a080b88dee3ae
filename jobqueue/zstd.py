"""The standard library's zstd module, or its backport."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The start of a frame that every decoder passes over. Its size follows, in four bytes.
SKIPPED_FRAME = b"\x50\x2a\x4d\x18"

__all__ = ["SKIPPED_FRAME", "zstd"]
