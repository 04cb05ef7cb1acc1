"""The schedule: most of the time goes to the user's goal, and the rest to the front."""

from edgesel.searching.accuracy_goal import cut_to_the_limit
from edgesel.searching.front_filling import fill_front
from edgesel.searching.latency_goal import cut_to_the_time
from edgesel.searching.log import Log
from edgesel.searching.phase import Phase
from edgesel.searching.settings import Settings


def follow_schedule(log: Log, deadline: float, settings: Settings) -> None:
    budget = deadline - log.clock()
    pursue_goal = cut_to_the_time if log.limits.max_latency else cut_to_the_limit
    pursue_goal(Phase(log, settings, deadline, budget, before_front=True))
    fill_front(rest := Phase(log, settings, deadline, budget))
    pursue_goal(rest)  # a front that cannot go further leaves time over
