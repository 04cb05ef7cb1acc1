"""`export --input`: the file gives, from pixels, what the float file gives from normalised ones."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import edgesel
from edgesel.cli.main import main
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data.pixels import normalise, prepare
from edgesel.onnx_io.calibration import Calibration
from edgesel.onnx_io.files import labelled
from edgesel.onnx_io.interface import restore_interface
from edgesel.onnx_io.quantising import Quantiser
from edgesel.targets.connect import open_target
from edgesel.targets.runner import is_symmetric
from tests.targets.graphs import brightest_channel, serialise

COLOURS = Preprocessing(size=(12, 16), mean=(0.5, 0.4, 0.3), std=(0.1, 0.2, 0.3))
GREY = Preprocessing(size=(12, 16), mean=(0.3,), std=(0.2,))
RGB = np.random.default_rng(0).integers(256, size=(1, 12, 16, 3), dtype=np.uint8)


def layers(how, pads=0, group=1):
    random, make = np.random.default_rng(0), onnx.helper.make_node
    shapes = {"w": (6, how.channels // group, 3, 3), "b": (6,), "v": (4, 6, 1, 1)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nodes = [
        make("Conv", ["image", "w", "b"], ["maps"], pads=[pads] * 4, group=group),
        make("Conv", ["maps", "v"], ["scores"]),
    ]
    return onnx.load_from_string(serialise(nodes, weights, ("batch", how.channels, *how.size)))


def quantised(model, symmetric=False):
    quantiser = Quantiser(model, symmetric)
    return quantiser.quantise(Calibration(dict.fromkeys(quantiser.activations(), (-9.0, 9.0))))


def both_outputs(model, how, form, target):
    floats = np.ascontiguousarray(normalise(prepare(RGB[0], how)[None], how))
    expected = target.run(model.SerializeToString(), [(floats,)])[0][0]
    restore_interface(labelled(model, ModelCard(preprocessing=how, input=form)))
    given = np.ascontiguousarray(RGB[..., ::-1] if form == "bgr" else RGB)
    return target.run(model.SerializeToString(), [(given,)])[0][0], expected


@pytest.fixture(scope="module")
def here():
    with open_target("cpu", 1) as target:
        yield target


@pytest.mark.parametrize("form", ["rgb", "bgr"])
@pytest.mark.parametrize(
    ("how", "options", "left"),
    [
        (COLOURS, {}, set()),
        (COLOURS, {"pads": 1}, {"Sub"}),
        (COLOURS.model_copy(update={"bgr": True}), {"pads": 1}, {"Sub"}),
        (COLOURS.model_copy(update={"mean": (0, 0, 0)}), {"pads": 1}, set()),
        (COLOURS, {"group": 3}, {"Mul", "Sub"}),
        (GREY, {"pads": 1}, {"Sub"}),
    ],
)
def test_what_is_exact_is_folded(here, how, options, left, form):
    model = layers(how, **options)
    np.testing.assert_allclose(*both_outputs(model, how, form, here), atol=2e-3)
    assert {node.op_type for node in model.graph.node} & {"Mul", "Sub"} == left


@pytest.mark.parametrize("where", ["here", "old_runtime"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_int8_gives_the_very_outputs_that_were_scored(request, where, symmetric):
    model = quantised(layers(COLOURS, pads=1), symmetric)
    assert is_symmetric(model.SerializeToString()) == symmetric
    np.testing.assert_array_equal(*both_outputs(model, COLOURS, "bgr", request.getfixturevalue(where)))


def test_the_first_layer_still_runs_in_integers(tmp_path):
    model, options = quantised(layers(COLOURS, pads=1)), onnxruntime.SessionOptions()
    restore_interface(labelled(model, ModelCard(preprocessing=COLOURS, input="bgr")))
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert "QLinearConv" in [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]


def test_an_export_is_scored_and_timed_from_its_metadata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Path(__file__).parents[1] / "released" / "run"
    edgesel.export(run, "float.onnx", pick="original-int8")
    words = ["export", str(run), "--pick", "original-int8", "--input", "bgr", "-o", "bgr.onnx"]
    assert "takes uint8 BGR" in CliRunner().invoke(main, words).stdout
    (given,) = onnxruntime.InferenceSession("bgr.onnx").get_inputs()
    assert (given.name, given.type, given.shape) == ("input", "tensor(uint8)", [1, 32, 32, 3])

    np.savez("photos.npz", x=np.random.default_rng(0).integers(256, size=(60, 9, 9, 3), dtype=np.uint8))
    words = "bench float.onnx bgr.onnx --data photos.npz --task outputs --frame 640x360 --seconds 0.01"
    printed = CliRunner().invoke(main, words.split(), catch_exceptions=False).stdout
    assert printed.count("100.00") == printed.count("from a 640x360 frame") == 2


def test_mistakes_are_named(tmp_path):
    run, plain = Path(__file__).parents[1] / "released" / "run", tmp_path / "plain.onnx"
    plain.write_bytes(brightest_channel(None))
    network = edgesel.load(edgesel.export(run, tmp_path / "network.safetensors").path)
    network.card = network.card.model_copy(update={"guessed": True})
    for message, call in {
        "Choose from float, rgb, bgr": lambda: edgesel.export(run, input="yuv"),
        "apply to ONNX files": lambda: edgesel.export(run, tmp_path / "x.safetensors", input="rgb"),
        "known mean and std": lambda: edgesel.export(network, tmp_path / "x.onnx", input="rgb"),
        "WIDTHxHEIGHT": lambda: edgesel.bench(plain, frame="720p"),
        "Leave out --frame": lambda: edgesel.bench(plain, frame=(1280, 720)),
    }.items():
        with pytest.raises(edgesel.InputError, match=message):
            call()
