"""The constants that steer a search. A saving is the logarithm of how many times less a model costs."""

from dataclasses import dataclass, replace
from math import log


@dataclass(frozen=True)
class Settings:
    # Shares of the budget. All but the front's are fixed costs, kept small so that most goes to training.
    val_share: float = 0.1  # to score the original once
    test_share: float = 0.15
    teacher_share: float = 0.03
    probes_share: float = 0.02  # enough to predict most latencies within 10%
    timing_share: float = 0.006
    front_shares: tuple[float, float] = (0.17, 0.3)  # of what is left after those, at least and at most
    scored_images: tuple[int, int] = (200, 10_000)  # fewer show nothing, and more add little
    most_probes: int = 60  # at each precision; the fit hardly improves after that
    closing_seconds: float = 1.5  # for the report
    broken_precision: float = 3.0  # points past the limit; too much to mend and then prune as well

    # NSGA-II takes about a second with these, which is little beside building one candidate.
    population: int = 48
    generations: int = 30
    archived: int = 200
    overshoot: float = 0.85  # rows this far past the wanted cost still breed
    sizes_offered: int = 4  # each takes an analysis of the graph
    refits: int = 3  # of the latency model, for one proposal

    # Ordinary cuts.
    first_saving: float = log(1.35)  # a hard task can recover from about this in a few minutes
    retrained_saving: float = log(2.0)  # a task that bore an aggressive cut is easy
    least_saving: float = log(1.06)  # less is lost in the timing's noise
    least_cut: float = least_saving
    most_saving: float = log(3.0)  # past this, sensitivity no longer predicts the loss
    least_area: float = 0.0  # of the parent's input, after one cut; the next size down is always on offer
    resizing_handicap: float = 1.0  # on the loss that a trial adds, if its input is smaller
    deepening: float = 0.0  # a child with less than this share of the recoverable drop is cut again at once
    most_misses: int = 3  # cuts in a row that give no child: nothing is left to cut
    sensitivity_share: float = 0.035  # of the time left
    most_sensitivity_images: int = 2000
    rivals_share: float = 0.06  # of the budget
    first_try_share: float = 0.4  # of the time left, so that a failure leaves time for a smaller cut

    # Aggressive cuts: a small network trains so fast that it can pass sooner than a light cut.
    aggressive: bool = True
    deep_saving: float = log(20.0)
    middle_saving: float = log(4.5)
    narrow_saving: float = log(3.0)  # at full size, for fine detail that a smaller input erases
    aggressive_share: float = 0.85  # of such a saving comes from the input; or of all that widths can give
    aggressive_seconds: float = 5.0
    # Points past the limit after those seconds.
    recoverable: float = 15.0
    doubtful: float = 35.0  # up to this, the deepest cut trains a little more before it is judged
    mended: float = 1 / 3  # the share of its drop that this leaves, at most, on an easy task
    recoverable_at_full_size: float = 5.0  # it trains slowly, so it must start near the limit
    hopeless: float = 17.0  # the task is hard, so the other aggressive cuts are skipped
    erased_class: float = 60.0  # points of one class, where the rest were learnt

    # Recovery. The part of a drop that training can remove falls as a power of time.
    trial_scale: float = 0.15  # a trial's seconds over the root of the budget's: 3.5 in ten minutes
    first_decay: float = 0.4  # hard tasks measure near this, and easy ones near 1
    decay_range: tuple[float, float] = (0.3, 1.0)
    growth_range: tuple[float, float] = (1.5, 6.0)  # a training round's length over all before it
    first_horizon: float = 200.0  # seconds of training that a cut may count on, until longer ones are seen
    horizon_growth: float = 2.0  # then, times the longest
    curve_allowance: float = 1.5  # times the seconds left, for the noise in a measured curve
    stalled: float = 0.97  # the share of a loss that a useless round leaves
    clearly: float = 1.15  # a ratio of losses that is more than noise
    kept_round: float = 1.0  # a round that leaves more of the loss than this is undone
    least_recipe: int = 0
    plenty_of_images: int = 10_000  # with fewer, a high learning rate forgets what the model knew

    # Resizing without training.
    size_tries: int = 3
    least_first_shrinkage: float = 0.15  # or the original is left to the cuts, which resize too
    size_slope: float = 2.0  # points lost for each unit of shrinkage, until two sizes have been measured
    most_shrinkage: float = 0.7  # in one try

    # A limit on latency.
    latency_margin: float = 0.95  # the last timing may differ by a few percent
    latency_saving: float = log(1.8)  # for each cut on the way, since several cuts lose less than one

    # The front.
    front_reach: float = log(4.6)  # past the chosen model: four times, even if the last timing differs
    front_saving: float = log(1.47)  # four of these reach that far
    front_cuts: float = 4.5  # the time for those and two more, which get cheaper as the models shrink
    front_trials: float = 6.0  # the longest training of one of them
    front_gap: float = log(1.65)  # between neighbours; the last timing may widen it by a tenth
    front_models: int = 8


# Where most weights can become factors, or activations ReLUs, a cut loses less and training mends more of it.
FOR_REWRITES = Settings(first_saving=log(1.55), deepening=0.6)

# A detector's trials are slow and its mAP is noisy, but its labels go on teaching it. So it takes
# fewer and deeper cuts, and a round that seems to stall or to hurt a little is not believed.
# Training mends lost channels far better than lost pixels, which a short trial cannot show.
FOR_DETECTORS = Settings(
    first_saving=log(1.8),
    least_cut=log(1.2),
    least_area=0.7,
    resizing_handicap=1.5,
    aggressive=False,
    first_decay=0.55,
    decay_range=(0.45, 1.0),
    stalled=1.1,
    kept_round=1.25,
    least_recipe=2,
)


def with_features(settings: Settings) -> Settings:
    """With them, one long round mends far more than a trial suggests. So cuts are fewer and deeper."""
    return replace(
        settings,
        first_saving=settings.first_saving + log(1.2),
        first_decay=0.55,
        decay_range=(0.4, 1.0),
        rivals_share=settings.rivals_share / 2,
        kept_round=settings.clearly,  # a short round often seems to hurt, at the rate that a long one needs
        least_recipe=1,
    )
