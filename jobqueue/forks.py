"""Keeping a forked child out of its parent's locks and logs."""

import os

_private: set[int] = set()


def keep_from_children(descriptor: int) -> int:
    """Close it with ``close``."""
    _private.add(descriptor)
    return descriptor


def close(descriptor: int) -> None:
    _private.discard(descriptor)
    os.close(descriptor)


def _let_go() -> None:
    """The numbers stay taken, since the child's copies of their owners may still close them."""
    if _private:
        nothing = os.open(os.devnull, os.O_RDONLY)
        for descriptor in _private:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)
        _private.clear()


os.register_at_fork(after_in_child=_let_go)
