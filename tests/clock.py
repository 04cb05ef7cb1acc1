"""A clock that work moves, and time does not: a budget buys the same steps on any machine."""

import time

import pytest

from edgesel.candidates.builder import Builder
from edgesel.core import clock
from edgesel.latency import probes

READING, CANDIDATE, PROBE = 0.008, 0.4, 0.008  # seconds; a training step reads the clock about three times


class CountedClock:
    def __init__(self):
        self.seconds = time.monotonic()

    def __call__(self):
        self.seconds += READING
        return self.seconds


@pytest.fixture(scope="session", autouse=True)
def counted_clock():
    counted = CountedClock()

    def charged(work, seconds):
        def call(*arguments):
            counted.seconds += seconds
            return work(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", counted)
        patch.setattr(Builder, "build", charged(Builder.build, CANDIDATE))
        patch.setattr(probes, "probe", charged(probes.probe, PROBE))
        yield counted
