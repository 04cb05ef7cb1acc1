"""Latency profiles: cached for boards, or carried back from one with no network."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from edgesel.core.errors import EdgeselError, InputError
from edgesel.core.files import write_atomically
from edgesel.graph.plan import Precision
from edgesel.graph.space import Shape, Space
from edgesel.latency.model import Profile, Sample
from edgesel.latency.probes import opening_shapes, probe, random_shapes
from edgesel.targets.bundles import read_results
from edgesel.targets.device import Device

VERSION = 1
BUNDLED = 24  # probes at each precision and width step


def _cache(space: Space, device: Device) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "edgesel" / f"{device.key}-{space.signature}.json"


def _usable(space: Space, samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if space.accepts(sample.shape.size)]


def cached_profile(space: Space, device: Device) -> Profile:
    """Only boards are cached: probes are quick here, and this machine's load comes and goes."""
    profile = Profile(model=space.signature, device=device)
    if device.remote:
        with suppress(OSError, ValidationError):
            profile = Profile.model_validate_json(_cache(space, device).read_bytes())
            profile.samples = _usable(space, profile.samples)
    return profile


def cache_profile(space: Space, profile: Profile) -> None:
    if profile.device.remote:
        with suppress(EdgeselError):  # a read-only home only costs the next search its probes
            clean = profile.model_copy(update={"samples": [s for s in profile.samples if not s.problems]})
            write_atomically(_cache(space, profile.device), clean.model_dump_json())


def bundle_probes(space: Space) -> tuple[dict[str, bytes], dict]:
    """The board's width steps are not known yet, so the probes cover coarse and fine ones."""
    shapes: list[Shape] = []
    precisions: tuple[Precision, ...] = ("fp32", "int8")
    for precision in precisions:
        shapes += opening_shapes(space, precision)
        for step in (16, 4):
            shapes += islice(random_shapes(space, space.spread_of_sizes(), precision, step, step), BUNDLED)
    named = {f"probe {number}": shape for number, shape in enumerate(shapes, 1)}
    attachment = {
        "version": VERSION,
        "model": space.signature,
        "shapes": {name: shape.model_dump() for name, shape in named.items()},
    }
    return {name: probe(space, shape, symmetric=False) for name, shape in named.items()}, attachment


def read_profile(path: str, space: Space, threads: int | None) -> Profile:
    results, cure = read_results(path), "Make one with `edgesel bundle MODEL`, and run it on the board."
    attachment = results.attachment or {}
    if "shapes" not in attachment:
        raise InputError(f"{path} is a benchmark, not a latency profile. {cure}")
    if attachment["version"] > VERSION:
        raise InputError(f"{path} was written by a newer edgesel. Upgrade edgesel to open it.")
    if attachment["model"] != space.signature:
        raise InputError(f"{path} was timed for another model or input size. {cure}")
    if threads not in (None, results.device.threads):
        raise InputError(
            f"{path} was timed with {results.device.threads} threads. Leave out --threads, or time it again."
        )
    if problems := [problem for timing in results.timings.values() for problem in timing.faults]:
        raise InputError(f"{path} is not a clean profile: {problems[0]} Run the bundle again.")
    samples = [
        Sample(shape=attachment["shapes"][name], ms=min(timing.rounds_ms))
        for name, timing in results.timings.items()
    ]
    return Profile(model=space.signature, device=results.device, samples=_usable(space, samples))
