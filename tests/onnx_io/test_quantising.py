import subprocess
from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper
from torch import nn

from edgesel.onnx_io import quantising
from edgesel.onnx_io.calibration import calibrate
from edgesel.onnx_io.files import at_precision, with_batch_of_one
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.quantising import Quantiser
from edgesel.onnx_io.rounding import balanced, mean_shift
from edgesel.onnx_io.running import Runtime
from tests.detector import detector
from tests.graph.checks import Model, captured, chain, conv
from tests.standins import target_on


def residual():
    def steps(m, x):
        y = m.first(x)
        return m.last(torch.cat([(y + m.block(y)).relu(), y], 1))

    return Model(
        steps,
        (3, 16, 16),
        first=nn.Sequential(conv(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        block=nn.Sequential(conv(16, 32), nn.ReLU6(), conv(32, 32, 3, groups=32), nn.SiLU(), conv(32, 16)),
        last=nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)),
    )


def hard():
    def steps(m, x):
        y = m.first(x)
        return m.last(y * m.gate(y))

    first = nn.Sequential(conv(3, 16, 3), nn.Hardswish(), conv(16, 16, 3), nn.Hardswish())
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv(16, 16), nn.Hardsigmoid())
    return Model(steps, first=first, gate=gate, last=conv(16, 8))


def tokens():
    mlp = (nn.Linear(64, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8))
    return chain(conv(3, 8), nn.Flatten(2), *mlp)


def detecting():
    model = detector()
    model.example_inputs = (torch.zeros(2, 3, 64, 64),)
    return model


@torch.no_grad()
def saturating():
    """Large activations times large weights of one sign: the worst case for 16-bit sums."""
    layers = (conv(32, 32, 3), nn.ReLU(), conv(32, 32, 3, groups=32), nn.ReLU(), conv(32, 4))
    model = chain(nn.Sigmoid(), *layers, shape=(32, 8, 8))
    for weight in model.parameters():
        weight.uniform_(0.9, 1)
    return model


@cache
def calibrated(make):
    network = captured(make())
    images, model = network.noise(24)[0].numpy(), verified_onnx(network)
    return model, [(image[None],) for image in images]


def both(make, symmetric=False, float_layers=0):
    model, examples = calibrated(make)
    quantiser = Quantiser(model, symmetric)
    ranges = calibrate(model, quantiser.activations(), examples)
    return model, quantiser.quantise(ranges, float_layers)


def outputs(model, make, target=None):
    examples = calibrated(make)[1][:8]
    results = target.run(with_batch_of_one(model), examples) if target else Runtime(model).map(examples)
    return np.concatenate([result[0] for result in results])


def error(expected, actual):
    """As a share of how much the outputs vary between images."""
    return np.linalg.norm(expected - actual) / np.linalg.norm(expected - expected.mean(0))


def optimised(model, folder, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.intra_op_num_threads = str(folder / "optimised.onnx"), 1
    onnxruntime.InferenceSession(with_batch_of_one(model), options, ["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath).graph


def operators_run(model, folder):
    return Counter(node.op_type for node in optimised(model, folder, "EXTENDED").node)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("make", [residual, hard, tokens])
def test_int8_is_close_to_fp32(make, symmetric):
    assert 1e-4 < error(*(outputs(model, make) for model in both(make, symmetric))) < 0.1


@pytest.mark.parametrize("float_layers", [0, 2])
def test_every_chosen_convolution_runs_in_integers(float_layers, tmp_path):
    found = operators_run(both(residual, float_layers=float_layers)[1], tmp_path)
    assert (found["QLinearConv"], found["Conv"] + found["FusedConv"]) == (4 - float_layers, float_layers)


def test_hard_activations_stay_in_integers(tmp_path):
    found = operators_run(both(hard)[1], tmp_path)
    assert found["QLinearConv"] == found["QLinearAdd"] == found["QLinearMul"] == 3
    assert found["QuantizeLinear"] == 1 and not found["HardSwish"] and not found["HardSigmoid"]


def test_a_detector_keeps_its_last_layers_in_float_and_so_its_scores(tmp_path):
    fp32, int8 = both(detecting)
    expected, actual = outputs(fp32, detecting), outputs(int8, detecting)
    assert error(expected[:, :4], actual[:, :4]) < 0.5  # random weights amplify rounding
    assert np.abs(expected - actual)[:, 4:].mean() < 0.025  # on the boxes' scale, one step would be over 0.25
    assert operators_run(int8, tmp_path)["Conv"] == 5  # two heads at two scales, and the boxes' means


def test_fp16_is_scored_with_its_rounding_and_overflow():
    network = captured(residual())
    model, (x,) = verified_onnx(network), network.noise()
    half = at_precision(verified_onnx(network), network.card, "fp16")
    assert 1e-5 < error(Runtime(model)([x.numpy()])[0], Runtime(half)([x.numpy()])[0]) < 1e-2
    assert not np.isfinite(Runtime(half)([1e7 * x.numpy()])[0]).all()


def test_the_symmetric_form_is_what_tensorrt_reads():
    graph = both(residual, symmetric=True)[1].graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert {zero.data_type for zero in zeros} == {TensorProto.INT8}
    assert not any(numpy_helper.to_array(zero).any() for zero in zeros)
    stored = [node.input[0] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert {constants[name].data_type for name in stored if name in constants} == {TensorProto.FLOAT}


@pytest.mark.parametrize("make", [residual, tokens])
def test_biases_reach_tensorrt_in_float(make, tmp_path):
    graph = optimised(both(make, symmetric=True)[1], tmp_path, "BASIC")  # what a provider is handed
    assert TensorProto.INT32 not in {tensor.data_type for tensor in graph.initializer}


def test_nothing_is_rounded_inside_what_tensorrt_fuses():
    graph = both(residual, symmetric=True)[1].graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    rounded = Counter(
        (node.op_type, *(makers.get(name) == "DequantizeLinear" for name in node.input))
        for node in graph.node
    )
    assert rounded["Conv", True, True] == 4 and rounded["Add", True, False] == 1  # the shortcut alone
    assert rounded["Sigmoid", False] == rounded["Mul", False, False] == 1


@pytest.mark.parametrize(
    ("make", "symmetric"),
    [(residual, True), *((make, False) for make in (residual, hard, tokens, detecting))],
)
def test_onnxruntime_1_10_gives_the_same_outputs(make, symmetric, old_runtime):
    for model, limit in zip(both(make, symmetric), (1e-4, 0.05), strict=True):
        assert error(outputs(model, make), outputs(model, make, old_runtime)) < limit


def test_sums_do_not_saturate_on_x86_without_vnni(haswell, monkeypatch):
    fp32, safe = both(saturating)
    monkeypatch.setattr(quantising, "SAFE_WEIGHT", 127)
    expected, unsafe = outputs(fp32, saturating), both(saturating)[1]
    with target_on(haswell) as target:
        right, wrong = (
            np.abs(outputs(model, saturating, target) / expected - 1).max() for model in (safe, unsafe)
        )
    assert right < 0.03 and wrong > 0.1


SCORE = """
import numpy, onnx
from edgesel.onnx_io.running import Runtime
numpy.save("scores", Runtime(onnx.load("int8.onnx"))([numpy.load("images.npy")])[0])
"""


def test_tensorrts_form_scores_alike_without_vnni(haswell, tmp_path):
    fp32, int8 = both(hard, symmetric=True)
    onnx.save(int8, tmp_path / "int8.onnx")
    np.save(tmp_path / "images", np.concatenate([image for (image,) in calibrated(hard)[1][:8]]))
    subprocess.run([haswell, "-c", SCORE], cwd=tmp_path, check=True)
    assert error(outputs(fp32, hard), np.load(tmp_path / "scores.npy")) < 0.1


def test_the_cpus_form_is_scored_with_the_kernels_that_it_ships_on():
    options = Runtime(both(hard)[1]).session.get_session_options()
    with pytest.raises(RuntimeError, match="disable_quant_qdq"):
        options.get_session_config_entry("session.disable_quant_qdq")


def test_balanced_rounding_keeps_each_kernels_sum():
    steps = np.random.default_rng(0).uniform(-60, 60, (8, 5, 3, 3))
    rounded = balanced(steps, 64)
    assert np.abs(rounded - steps).max() < 1 and (rounded == np.rint(rounded)).all()
    assert (
        np.abs((rounded - steps).sum((2, 3))).max()
        <= 0.5
        < np.abs((np.rint(steps) - steps).sum((2, 3))).max()
    )


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_the_mean_shift_is_what_the_errors_add_to_a_flat_image(groups):
    errors, means = torch.randn(12, 6 // groups, 3, 3), torch.rand(6)
    added = torch.conv2d(means.view(1, 6, 1, 1).expand(1, 6, 3, 3), errors, groups=groups)
    np.testing.assert_allclose(mean_shift(errors.numpy(), means.numpy()), added.ravel(), atol=1e-5)
