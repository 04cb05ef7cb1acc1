"""Under --crop: how much of a smaller input comes from the margins, and how much from shrinking."""

import math

from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.space import Size, Space
from edgesel.recovery.teacher import TeacherCache, images_to_judge

# The share of a change in size that the margins take, with a handicap: what is cut off is lost for good.
MIXES = {0.0: 1.0, 0.5: 1.0, 1.0: 1.03}
MOST_ZOOM = 1.5  # of the input's side over the side that is read


def best_frame(space: Space, teacher: TeacherCache, network: Network, held: Plan, size: Size) -> Size:
    """The frame that suits these weights at `size`, judged on train images."""
    handicaps = {frame_for(space, held, size, share): MIXES[share] for share in reversed(MIXES)}

    def loss(frame: Size) -> float:
        resized = space.build(held.having(size=size, frame=frame), network.weights, held)
        return handicaps[frame] * teacher.loss_of(resized, images_to_judge(network))

    return min(handicaps, key=loss) if len(handicaps) > 1 else next(iter(handicaps))


def frame_for(space: Space, held: Plan, size: Size, share: float) -> Size:
    preprocessing = space.channels.network.card.preprocessing
    if size == held.size or not preprocessing:
        return held.frame
    here, before = space.shrinkage(size), space.shrinkage(held.size)
    wanted = here - (before - space.shrinkage(held.frame or held.size)) - share * (here - before)
    allowed = [f for f in space.ladder if 0 <= here - space.shrinkage(f) <= 2 * math.log(MOST_ZOOM)]
    frame = min(allowed, key=lambda frame: abs(space.shrinkage(frame) - wanted))
    return None if frame == size else frame or preprocessing.size
