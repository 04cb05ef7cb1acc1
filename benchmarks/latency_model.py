"""How many unseen candidates the latency model puts within 10%, after a minute of timing per task."""

import time
from itertools import islice

import numpy as np

from benchmarks.classifiers import task_parser, tasks_in
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.latency.model import LatencyModel, Profile
from edgesel.latency.probes import TOGETHER, random_shapes, survey, time_shapes
from edgesel.targets.connect import open_target

PRECISIONS = ("fp32", "int8")
UNSEEN_SEED = 10**6


def errors(model, seconds, unseen):
    space = prepare_model(model, ModelOptions()).space
    with open_target("cpu", 1) as target:
        fitted, other = (LatencyModel(space, Profile(model="", device=target.device)) for _ in range(2))
        sizes, began = space.spread_of_sizes(), time.monotonic()
        survey(fitted, target, sizes, PRECISIONS, seconds, most=10**6)
        spent, other.profile.yardstick_ms = time.monotonic() - began, fitted.profile.yardstick_ms
        for precision in PRECISIONS:
            # From every size, most of which the fit has not seen either.
            stream = random_shapes(space, space.sizes(), precision, fitted.step(precision), UNSEEN_SEED)
            shapes = list(islice(stream, unseen))
            groups = (shapes[start : start + TOGETHER] for start in range(0, unseen, TOGETHER))
            measured = [ms for group in groups for ms in time_shapes(other, target, group)]
            yield (
                precision,
                spent,
                np.abs(np.array([fitted.predict(shape) for shape in shapes]) / measured - 1),
            )


def summary(errors):
    return f"{np.mean(np.array(errors) <= 0.1):.1%} | {np.median(errors):.1%}"


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=55, help="of probes, for both precisions together")
    parser.add_argument("--unseen", type=int, default=40)
    arguments, pooled = parser.parse_args(), {precision: [] for precision in PRECISIONS}
    print("| Task | Precision | Seconds of probes | Within 10% | Median error |\n|---|---|---|---|---|")
    for name, model, _ in tasks_in(arguments):
        for precision, spent, found in errors(model, arguments.seconds, arguments.unseen):
            pooled[precision] += list(found)
            print(
                f"| {name} | {precision} | {spent:.0f} | {summary(found)} |",
                flush=True,
            )
    for precision, found in pooled.items():
        print(f"| all | {precision} | | {summary(found)} |")


if __name__ == "__main__":
    main()
