"""From any module to a Network, through torch.export."""

import io
import logging
import operator as python
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_unflatten

from edgesel.core.errors import InputError, gist
from edgesel.core.interrupts import interruptible
from edgesel.core.preprocessing import ModelCard
from edgesel.graph.batch_norm import by_image, folded
from edgesel.graph.builder import Builder
from edgesel.graph.canonical import REWRITES, Captured
from edgesel.graph.network import Network, mismatch
from edgesel.graph.nodes import GETITEM, Batch, Graph, Input, Ref, mapped, operator

TOLERANCE = 2e-3
PLACEMENT = {"device", "layout", "memory_format", "pin_memory"}  # decided where the network runs


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's tracers log whole graphs when they fail; our own error says what matters."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@torch.no_grad()
def eager_outputs(module: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    """A model that takes only one example at a time is given them in turn."""

    def outputs_for(batch: Iterable[Tensor]) -> list[Tensor]:
        return [y for y in tree_leaves(module(*(x.clone() for x in batch))) if isinstance(y, Tensor)]

    try:
        try:
            outputs = outputs_for(inputs)
        except Exception:
            singly = [outputs_for(rows) for rows in zip(*(x.split(1) for x in inputs), strict=True)]
            outputs = [torch.cat(torch.atleast_1d(parts)) for parts in zip(*singly, strict=True)]
    except Exception as error:
        shapes = " and ".join("x".join(map(str, x.shape[1:])) for x in inputs)
        cure = "Give its input size with --size, or set `model.example_inputs` to a batch of its real inputs."
        if not any(weight.ndim == 4 for weight in module.parameters()):
            cure = "If it reads no images, pass a Dataset from Python, or set `model.example_inputs`."
        raise InputError(f"The model fails on one input of {shapes} ({gist(error)}). {cure}") from error
    if not outputs:
        raise InputError("The model returns no tensors. Make it return a tensor, or a tuple or dict of them.")
    return outputs


def capture(module: nn.Module, inputs: Sequence[Tensor], card: ModelCard) -> Network:
    """`module` is in eval mode, and `inputs` have the example batch size. The result shares no weights."""
    # Checking at another batch size shows where the captured one has been written into the graph.
    others = [torch.cat([x, x[:1]]) for x in inputs]
    expected = _one_at_a_time(module, others)
    if isinstance(module, Network):
        card = card.model_copy(update={"outputs": module.card.outputs})
        return by_image(folded(Network(module.graph, module.weights, card)))

    def captured(batch: Sequence[Tensor]) -> Network:
        with interruptible(), quietly():
            return by_image(folded(_translate(_export(module, batch), batch, card)))

    try:
        try:
            network = captured(inputs)
        except InputError:
            raise
        except Exception:  # len(x) or view(1, -1) fixes the batch size, and files run at 1
            network = captured([x[:1] for x in inputs])
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"torch.export cannot capture the model ({gist(error)}). Its forward pass must not branch on "
            "tensor values, or call .item() or numpy. Move such steps, like NMS, outside the model."
        ) from error
    try:
        with torch.no_grad():
            difference = mismatch(expected, network.run(others))
    except RuntimeError as error:
        raise InputError(
            f"The model fixes its batch size, and moves the batch off the first axis ({gist(error)}). "
            "Write x.shape[0] where it has len(x) or a number."
        ) from error
    if difference > TOLERANCE:
        raise InputError(
            "The captured graph does not give the model's outputs for one image at a time, which is how its "
            "file will run. In eval mode it must not depend on the batch size or on the other images in a "
            "batch, draw random numbers or change its own state."
        )
    return network


def _one_at_a_time(module: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs for a batch, each row as the model gives it for that example alone."""
    together = eager_outputs(module, inputs)
    try:
        singly = [eager_outputs(module, [x[row : row + 1] for x in inputs]) for row in range(len(inputs[0]))]
    except InputError:  # a squeeze() that takes the batch axis too; the graph has no such trouble
        doubled = ([x[[row, row]] for x in inputs] for row in range(len(inputs[0])))
        singly = [[y[:1] if y.ndim else y for y in eager_outputs(module, pair)] for pair in doubled]
    for at, batch in enumerate(together):
        rows = [outputs[at].flatten() for outputs in singly if at < len(outputs)]
        if batch.shape[:1] == (len(inputs[0]),) and sum(map(len, rows)) == batch.numel():
            together[at] = torch.cat(rows).view(batch.shape)
    return together


def _export(module: nn.Module, inputs: Sequence[Tensor]) -> torch.export.ExportedProgram:
    inputs = tuple(x.clone() for x in inputs)
    sizes = torch.export.ShapesCollection()
    for x in inputs:
        sizes[x] = {0: torch.export.Dim.DYNAMIC} if len(x) > 1 else {}
    with torch.no_grad():
        program = torch.export.export(module, inputs, dynamic_shapes=sizes)
    cells = {node.target for node in program.graph.nodes if str(node.target).endswith("_cell.default")}
    # Functionalising takes longer than the capture, and most models do not need it.
    if cells or any(map(_hides_dataflow, program.graph.nodes)):
        table: Any = torch.export.default_decompositions() if cells else {}
        return program.run_decompositions({cell: table[cell] for cell in cast(Any, cells)})
    return program


def _hides_dataflow(node: fx.Node) -> bool:
    """True for nested graphs, and for in-place writes that another tensor could see."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    if not node.target._schema.is_mutable or _is_view(node):
        return False
    kind, overload = _op_name(node).split(".")
    if kind == "copy" or not hasattr(getattr(torch.ops.aten, kind, None), overload):
        return True
    written, writer = node.all_input_nodes[0], node
    while isinstance(written.target, torch._ops.OpOverload):
        if any(_is_view(user) for user in written.users if user is not writer) or _is_view(written):
            return True
        if not written.target._schema.is_mutable:
            return False
        written, writer = written.all_input_nodes[0], written
    return True


def _is_view(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    schema = node.target._schema
    if "dropout" in schema.name:  # in eval mode it returns its input, even when in place
        return True
    return not schema.is_mutable and any(result.alias_info for result in schema.returns)


def _op_name(node: fx.Node) -> str:
    namespace, kind, overload = str(node.target).split(".")
    if namespace != "aten":
        raise InputError(
            f"The model calls the custom operator {node.target}. Move that step outside the model."
        )
    return f"{kind if kind.startswith('__') else kind.removesuffix('_')}.{overload}"


def _size(size: Any) -> Any:
    if not isinstance(size, torch.SymInt):
        return size
    times, rest = size.node.expr.as_coeff_Mul()
    if rest == 1:
        return int(times)
    if not (rest.is_Symbol and times.is_Integer and size.node.has_hint()):
        raise ValueError(f"a tensor's size is {size}, which depends on the data")
    return Batch(int(times))


def _shape(value: Any, batched: bool = False) -> Any:
    """`batched` is for a tensor that was traced for one example: its first axis is taken for the batch."""

    def sizes(x: Tensor) -> list[Any]:
        return [Batch(n) if batched and not axis else _size(n) for axis, n in enumerate(x.shape)]

    return mapped(lambda x: sizes(x) if isinstance(x, Tensor) else None, value)


def _translate(program: torch.export.ExportedProgram, inputs: Sequence[Tensor], card: ModelCard) -> Network:
    builder, values, given = Builder(), dict[str, Any](), list[Input]()
    stored, first_names = program.state_dict | program.constants, dict[int, str]()
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            x = inputs[len(given)]
            name = "input" if len(inputs) == 1 else f"input_{len(given)}"
            given.append(Input(name, tuple(x.shape[1:]), x.dtype))
        else:
            weight = stored[str(spec.target)]
            # A bare name such as "weight" could clash with a node's.
            name = first_names.setdefault(
                id(weight), str(spec.target if "." in str(spec.target) else f"model.{spec.target}")
            )
            trainable = spec.kind == InputKind.PARAMETER and weight.is_floating_point()
            builder.weights[name] = nn.Parameter(weight.detach()) if trainable else weight.detach()
        values[spec.arg.name] = Ref(name)

    for node in program.graph.nodes:
        if node.op == "call_function":
            builder.stem = node.name
            values[node.name] = _translate_call(builder, node, values, single=len(inputs[0]) == 1)

    results = [
        builder.spread(values[spec.arg.name]) if spec.arg.name in values else getattr(spec.arg, "value", None)
        for spec in program.graph_signature.output_specs
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    outputs = mapped(lambda leaf: leaf, tree_unflatten(results, program.call_spec.out_spec))
    return Network(Graph(tuple(given), tuple(builder.nodes), outputs).bypassing({}), builder.weights, card)


def _translate_call(builder: Builder, node: fx.Node, values: dict[str, Any], single: bool) -> Any:
    result = node.meta.get("val")
    if node.target is python.getitem:
        parts, index = values[node.all_input_nodes[0].name], cast(int, node.args[1])
        return parts[index] if isinstance(parts, list) else builder.emit(GETITEM, self=parts, index=index)
    if not isinstance(result, Tensor | list | tuple):
        return _size(result)  # arithmetic on sizes, or an assertion

    def resolve(leaf: Any) -> Any:
        return values[leaf.name] if isinstance(leaf, fx.Node) else leaf

    op, args = _op_name(node), {}
    for position, argument in enumerate(operator(op)._schema.arguments):  # type: ignore[attr-defined]
        given = (
            node.args[position]
            if position < len(node.args)
            else node.kwargs.get(argument.name, argument.default_value)
        )
        args[argument.name] = None if argument.name in PLACEMENT else mapped(resolve, given)
    tensors = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), Tensor)]
    first, before = (tensors[0], tensors[0].meta["val"]) if tensors else (None, None)
    dtypes = getattr(before, "dtype", None), getattr(result, "dtype", None)
    batched = {x: single and not builder.is_constant(resolve(x)) for x in tensors}
    shapes = [_shape(x.meta["val"], batched[x]) for x in tensors]
    after = _shape(result, any(batched.values()))
    alike = all(
        (shape, x.meta["val"].dtype) == (after, dtypes[1]) for x, shape in zip(tensors, shapes, strict=True)
    )
    call = Captured(op, args, resolve(first), shapes[0] if shapes else None, after, dtypes, alike)

    rewrite = REWRITES.get(op.partition(".")[0])
    if rewrite is not REWRITES["clone"]:
        constant = builder.precompute(op, args, call.after if isinstance(result, Tensor) else None)
    elif call.source.name in builder.weights and dtypes[0] != dtypes[1]:
        constant = builder.precompute(
            "_to_copy.default", {"self": call.source, "dtype": dtypes[1]}, call.after
        )
    else:
        constant = None
    return constant or (rewrite and rewrite(builder, call)) or builder.emit(op, **args)
