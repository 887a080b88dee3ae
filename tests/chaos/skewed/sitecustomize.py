"""With this folder in PYTHONPATH, a Python program's clock is wrong by CLOCK_SKEW seconds."""

import os
import time

_true_time, _skew = time.time, float(os.environ["CLOCK_SKEW"])
time.time = lambda: _true_time() + _skew
