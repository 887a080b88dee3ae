"""The two questions: may this copy of the queue start (``ownership``), and may this job start from it (``outcomes``)?

Each is answered without I/O, from what ``facts`` and ``evidence`` have gathered once.
"""
