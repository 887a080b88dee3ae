"""``restore``, ``migrate``, ``promote``, ``merge`` and ``split``: one ``pipeline`` with different ``ends``."""
