"""The timing probes that `bundle MODEL` carries to a board."""

from typing import Any

from edgesel.api.opening import Model, ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.latency.profiles import bundle_probes


def probe_bundle(model: Model, **options: Any) -> tuple[dict[str, bytes], dict]:
    return bundle_probes(prepare_model(model, ModelOptions(**options), trained=False).space)
