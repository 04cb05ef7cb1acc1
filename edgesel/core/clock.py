"""The clock that a budget is spent on. Tests replace it, so that they do the same work on any machine."""

import time

now = time.monotonic
