import onnx
import pytest
import torch
import torch.nn.functional as F

from edgesel.core.errors import EdgeselError, InputError
from edgesel.graph.capture import eager_outputs
from edgesel.graph.network import mismatch
from edgesel.onnx_io.files import with_batch_of_one
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.translations import TRANSLATIONS
from tests.graph.checks import CLOSE, Model, assert_exports, between, captured, conv
from tests.graph.structures import OUTPUTS, PRUNABLE
from tests.onnx_io.test_quantising import operators_run


@pytest.mark.parametrize("name", OUTPUTS)
def test_outputs_have_their_names_and_true_shapes(name):
    network = captured(PRUNABLE[f"returns {name}"]())
    model = onnx.load_from_string(with_batch_of_one(verified_onnx(network)))
    onnx.checker.check_model(model, full_check=True)
    shapes = [tuple(size.dim_value for size in y.type.tensor_type.shape.dim) for y in model.graph.output]
    assert [y.name for y in model.graph.output] == OUTPUTS[name][1]
    assert shapes == [y.shape for y in network.run(network.noise(1))]


def test_operators_without_a_translation_work_at_any_batch_size_in_the_old_opset(old_runtime):
    model = between(lambda m, y: y.logsumexp(3, keepdim=True).roll(1, 2))
    network = captured(model)
    assert not {"logsumexp", "roll"} & TRANSLATIONS.keys()
    assert_exports(network, lambda inputs: eager_outputs(model, inputs))
    assert_runs_on(old_runtime, network)


def test_a_newer_opset_is_used_only_where_an_operator_needs_it():
    model = between(lambda m, y: F.grid_sample(y, y[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=True))
    network = captured(model)
    assert verified_onnx(network).opset_import[0].version == 18
    assert_exports(network, lambda inputs: eager_outputs(model, inputs))


def test_an_operator_that_onnx_lacks_is_named():
    with pytest.raises(InputError, match=r"lgamma\.default cannot be exported"):
        verified_onnx(captured(between(lambda m, y: torch.lgamma(y.abs() + 1))))


def test_a_wrong_translation_is_caught(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "silu", lambda onnx, step: onnx.add("Relu", step.x))
    with pytest.raises(EdgeselError, match="differ from PyTorch's"):
        verified_onnx(captured(between(lambda m, y: F.silu(y))))


def assert_runs_on(target, network):
    inputs, model = network.noise(1), verified_onnx(network)
    (outputs,) = target.run(with_batch_of_one(model), [tuple(x.numpy() for x in inputs)])
    assert mismatch(network.run(inputs), outputs) < CLOSE


@pytest.mark.parametrize(
    "name",
    [
        *("1-D", "3-D", "transposed", "reflect padding", "pools that overhang", "upsampling", "activations"),
        *("pixel shuffle", "few norm groups", "layer norm by hand", "transformer layer", "attention by hand"),
        *("uneven split", "uneven adaptive pool", "CBAM"),
    ],
)
def test_onnxruntime_1_10_gives_pytorchs_outputs(name, old_runtime):
    assert_runs_on(old_runtime, captured(PRUNABLE[name]()))


@pytest.mark.parametrize(
    "step",
    [
        lambda y: F.interpolate(y, (14, 46)),
        lambda y: F.max_pool2d(y, 2, 4, dilation=3, ceil_mode=True),
        lambda y: F.gelu(y, approximate="tanh"),
    ],
    ids=["nearest", "dilated pool that overhangs", "tanh GELU"],
)
def test_operators_that_runtimes_read_in_their_own_way(step, old_runtime):
    model = Model(lambda m, x: step(m.first(x)), (3, 26, 28), first=conv(3, 4))
    assert_exports(network := captured(model), lambda inputs: eager_outputs(model, inputs))
    assert_runs_on(old_runtime, network)


@pytest.mark.parametrize(("form", "kernel"), [("none", "Gelu"), ("tanh", "FastGelu")])
def test_gelu_runs_as_one_kernel(form, kernel, tmp_path):
    model = verified_onnx(captured(between(lambda m, y: F.gelu(y, approximate=form))))
    assert operators_run(model, tmp_path) == {"Conv": 2, kernel: 1}
