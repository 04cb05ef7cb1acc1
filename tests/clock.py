"""A clock that work moves, and time does not: a budget buys the same steps on any machine."""

import time

import pytest

from edgesel.candidates.builder import Builder
from edgesel.core import clock

READING, CANDIDATE = 0.008, 0.4  # seconds; a training step reads the clock about three times


class CountedClock:
    def __init__(self):
        self.seconds = time.monotonic()

    def __call__(self):
        self.seconds += READING
        return self.seconds


@pytest.fixture(scope="session", autouse=True)
def counted_clock():
    counted, build = CountedClock(), Builder.build

    def charged(builder, request):
        counted.seconds += CANDIDATE
        return build(builder, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", counted)
        patch.setattr(Builder, "build", charged)
        yield counted
