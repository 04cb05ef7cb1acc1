"""Putting a candidate's files and figures into the run."""

from typing import Any

import onnx

from edgesel.candidates.evaluator import Evaluation
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.storage import read_network, to_bytes
from edgesel.graph.surgery import window_of
from edgesel.runs.folder import Part, Run
from edgesel.runs.records import Entry
from edgesel.runs.rows import write_rows

UNMERGED: Part = "unmerged.safetensors"


def figures(split: str, evaluation: Evaluation) -> dict[str, Any]:
    drop = evaluation.drop
    return {
        f"{split}_accuracy": evaluation.score,
        f"{split}_drop": drop.measured,
        f"{split}_drop_interval": drop.interval,
        f"{split}_breakdown": evaluation.breakdown,
    }


def val_figures(evaluation: Evaluation) -> dict[str, Any]:
    return figures("val", evaluation) | {"cautious_drop": evaluation.drop.cautious}


def described(name: str, network: Network, plan: Plan, evaluation: Evaluation | None, **more: Any) -> Entry:
    """`name` is the network's. At a lower precision, the entry's id has that after it."""
    return Entry(
        id=name if plan.precision == "fp32" else f"{name}-{plan.precision}",
        network=name,
        parameters=network.size,
        precision=plan.precision,
        input_size=network.card.preprocessing.size if network.card.preprocessing else None,
        window=window_of(network),
        **(val_figures(evaluation) if evaluation else {}),
        **more,
    )


def record(
    run: Run,
    name: str,
    network: Network,
    plan: Plan,
    model: onnx.ModelProto,
    evaluation: Evaluation | None,
    **more: Any,
) -> Entry:
    entry = described(name, network, plan, evaluation, **more)
    if not any(entry.network == name for entry in run.entries.values()):
        run.write(name, "safetensors", to_bytes(network))
    run.write(entry.id, "onnx", model.SerializeToString())
    run.write(entry.id, "plan.json", plan.model_dump_json())
    if evaluation:
        write_rows(run, entry.id, evaluation.rows)
    return run.log(entry)


def stored_parent(run: Run, entry: Entry) -> Network:
    """The network with every layer that its plan has, which a search cuts further."""
    unmerged = run.file(entry.network, UNMERGED)
    return read_network(unmerged if unmerged.exists() else run.file(entry.network, "safetensors"))


def stored_plan(run: Run, entry: Entry) -> Plan:
    return Plan.model_validate_json(run.read(entry.id, "plan.json"))
