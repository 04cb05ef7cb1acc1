"""Putting a candidate's files and figures into the run."""

from typing import Any

import onnx

from edgesel.evolution.examiner import Verdict
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.storage import read_network, to_bytes
from edgesel.graph.surgery import window_of
from edgesel.runs.folder import Part, Run
from edgesel.runs.records import Entry
from edgesel.runs.rows import write_rows

UNMERGED: Part = "unmerged.safetensors"


def figures(split: str, verdict: Verdict) -> dict[str, Any]:
    drop = verdict.drop
    return {
        f"{split}_accuracy": verdict.score,
        f"{split}_drop": drop.measured,
        f"{split}_drop_interval": drop.interval,
        f"{split}_breakdown": verdict.breakdown,
    }


def kept_on_val(run: Run, identity: str, verdict: Verdict) -> dict[str, Any]:
    write_rows(run, identity, verdict.rows)
    return figures("val", verdict) | {"cautious_drop": verdict.drop.cautious}


def record(
    run: Run,
    name: str,
    network: Network,
    plan: Plan,
    model: onnx.ModelProto,
    verdict: Verdict | None,
    **more: Any,
) -> Entry:
    """`name` is the network's. At a lower precision, the entry's id has that after it."""
    identity = name if plan.precision == "fp32" else f"{name}-{plan.precision}"
    if not any(entry.network == name for entry in run.entries.values()):
        run.write(name, "safetensors", to_bytes(network))
    run.write(identity, "onnx", model.SerializeToString())
    run.write(identity, "plan.json", plan.model_dump_json())
    if verdict:
        more |= kept_on_val(run, identity, verdict)
    size = network.card.preprocessing.size if network.card.preprocessing else None
    return run.log(
        Entry(
            id=identity,
            network=name,
            parameters=network.size,
            precision=plan.precision,
            input_size=size,
            window=window_of(network),
            **more,
        )
    )


def stored_parent(run: Run, entry: Entry) -> Network:
    """The network with every layer that its plan has, which a resumed search cuts further."""
    unmerged = run.file(entry.network, UNMERGED)
    return read_network(unmerged if unmerged.exists() else run.file(entry.network, "safetensors"))


def stored_plan(run: Run, entry: Entry) -> Plan:
    return Plan.model_validate_json(run.read(entry.id, "plan.json"))
