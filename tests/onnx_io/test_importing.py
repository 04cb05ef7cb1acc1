"""ONNX files as MODEL, from each exporter that people use."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.core.errors import InputError
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.onnx_io.importing.opening import import_onnx
from edgesel.onnx_io.importing.operators import PLAIN
from tests.graph.checks import Model, assert_prunes, conv
from tests.models.test_yolo import NAMES, built, saved
from tests.shapes import SIDE

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")


def mixed():
    def steps(m, x):
        y = F.hardswish(m.first(F.pad(x, (0, 1, 0, 1))))
        y = y * F.hardsigmoid(m.gate(y.mean((2, 3), keepdim=True)))
        left, right = y.chunk(2, 1)
        y = torch.cat([left, F.relu6(m.norm(m.depthwise(right)))], 1)
        y = y.view(y.shape[0], 2, 12, *y.shape[2:]).transpose(1, 2).flatten(1, 2)
        y = F.interpolate(F.max_pool2d(F.silu(y), 3, 2, 1), scale_factor=2.0, mode="bilinear")
        y = F.gelu(m.tokens(m.layer_norm(m.up(y).permute(0, 2, 3, 1))))
        return m.head(y.mean((1, 2)))

    parts = {"first": conv(3, 24, 3, stride=2, padding=0), "gate": conv(24, 24), "norm": nn.BatchNorm2d(12)}
    parts |= {"depthwise": conv(12, 12, 3, groups=12), "up": nn.ConvTranspose2d(24, 12, 2, 2)}
    return Model(
        steps,
        (3, 32, 32),
        **parts,
        layer_norm=nn.LayerNorm(12),
        tokens=nn.Linear(12, 9),
        head=nn.Linear(9, 4),
    )


@pytest.mark.parametrize("options", [{"dynamo": True}, {"dynamo": False, "opset_version": 12}], ids=str)
@torch.no_grad()
def test_both_of_pytorchs_exporters(options, tmp_path):
    model = mixed()
    torch.onnx.export(model, (torch.zeros(1, 3, 32, 32),), tmp_path / "a.onnx", **options)
    module = import_onnx(tmp_path / "a.onnx", None)
    module.example_inputs = model.example_inputs
    assert_prunes(module)
    smaller = prepare_model(tmp_path / "a.onnx", ModelOptions()).space.build(Plan(size=(24, 24)))
    assert mismatch([model(*smaller.noise())], smaller.run(smaller.noise())) < 1e-4


def channels_last(path, *more):
    """As tf2onnx writes a Keras segmenter: an open size, transposes at both ends, and SAME padding."""
    random = np.random.default_rng(0)
    weights = {"a": (16, 3, 3, 3), "b": (16, 16, 2, 2), "c": (2, 16, 1, 1)}
    nodes = [
        helper.make_node("Transpose", ["image:0"], ["input"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["input", "a"], ["1"], strides=[2, 2], auto_pad="SAME_UPPER"),
        helper.make_node(*more or ["Relu"], inputs=["1"], outputs=["2"]),
        helper.make_node("Conv", ["2", "b"], ["3"], pads=[0, 0, 1, 1]),
        helper.make_node("Tanh", ["3"], ["4"]),
        helper.make_node("Conv", ["4", "c"], ["5"]),
        helper.make_node("Transpose", ["5"], ["mask:0"], perm=[0, 2, 3, 1]),
    ]
    graph = helper.make_graph(
        nodes,
        "keras",
        [helper.make_tensor_value_info("image:0", TensorProto.FLOAT, ["n", "h", "w", 3])],
        [helper.make_tensor_value_info("mask:0", TensorProto.FLOAT, ["n", None, None, 2])],
        [
            numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), n)
            for n, shape in weights.items()
        ],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 15)])
    helper.set_model_props(model, {"owner": "line 4"})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("bias", [False, True])
def test_a_scale_and_a_shift_become_part_of_their_convolution(bias, tmp_path):
    scale, shift = torch.rand(1, 8, 1, 1), torch.rand(8, 1, 1)
    parts = {"first": conv(3, 8, bias=bias), "last": conv(8, 4)}
    model = Model(lambda m, x: m.last((shift + m.first(x) * scale).relu()).mean((2, 3)).softmax(1), **parts)
    torch.onnx.export(model, (torch.zeros(1, 3, 8, 8),), tmp_path / "a.onnx", dynamo=False)
    subject = prepare_model(tmp_path / "a.onnx", ModelOptions())
    assert not {"mul", "add"} & {node.kind for node in subject.original.graph.nodes}
    assert not any("stay as they are" in note for note in subject.notes)


def test_an_export_keeps_the_files_names_layout_and_metadata(shapes, tmp_path):
    source, photos = channels_last(tmp_path / "a.onnx"), shapes.folder / "val" / "bar"
    options = {"size": "24x32", "task": "masks", "method": "saliency", "remove": "25%"}
    result = edgesel.select(source, photos, output=tmp_path / "run", **options)
    whole, cut = (
        edgesel.export(result, tmp_path / f"{pick}.onnx", pick=pick).path for pick in ("original", "selected")
    )
    feed = {"image:0": np.random.default_rng(1).random((1, 24, 32, 3), np.float32)}
    theirs, ours, _ = (
        onnxruntime.InferenceSession(file).run(["mask:0"], feed) for file in (source, whole, cut)
    )
    assert mismatch(theirs, ours) < 1e-4 and result.chosen.parameters < result.original.parameters
    assert onnxruntime.InferenceSession(cut).get_modelmeta().custom_metadata_map["owner"] == "line 4"
    scored = edgesel.bench(whole, cut, data=photos, task="masks", seconds=0.05).models[1].accuracy
    assert scored == pytest.approx(result.chosen.val_accuracy, abs=0.01)


def test_a_search_of_a_file_gives_an_int8_file_which_is_not_searched_again(shapes, tmp_path):
    example, names = (torch.zeros(1, 3, SIDE, SIDE),), {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(shapes.model, example, tmp_path / "a.onnx", dynamo=False, **names)
    options = {"mean": 0.5, "std": 0.5, "budget": "2s", "max_drop": 3}
    result = edgesel.search(tmp_path / "a.onnx", shapes.folder, output=tmp_path / "run", **options)
    assert result.original.val_accuracy > 98
    file = edgesel.export(result, tmp_path / "int8.onnx", pick="original-int8").path
    assert onnxruntime.InferenceSession(file).run(["logits"], {"pixels": example[0].numpy()})[0].shape == (
        1,
        3,
    )
    with pytest.raises(InputError, match=r"already quantised .* Pass the fp32 file"):
        edgesel.search(file, shapes.folder)


@torch.no_grad()
def test_an_ultralytics_export_brings_its_settings_and_takes_other_sizes(ultralytics, tmp_path):
    model = built(ultralytics, "yolo11n")
    file = ultralytics.YOLO(saved(model, tmp_path / "best.pt")).export(
        format="onnx", imgsz=160, simplify=False
    )
    subject = prepare_model(file, ModelOptions())
    card, smaller = subject.original.card, subject.space.build(Plan(size=(96, 128)))
    assert (card.task, card.class_names, card.preprocessing.crop_mode) == (
        "boxes",
        list(NAMES.values()),
        "letterbox",
    )
    assert subject.channels.activations
    assert mismatch(model(*smaller.noise())[0].split(1, 1), smaller(*smaller.noise()).split(1, 1)) < 1e-3


def test_an_operator_that_cannot_be_trained_is_named(tmp_path):
    with pytest.raises(
        InputError, match=r"cannot train through Hardmax.*`edgesel search` can still quantise"
    ):
        edgesel.inspect(channels_last(tmp_path / "a.onnx", "Hardmax"))


@pytest.mark.parametrize(("wrong", "words"), [(torch.sigmoid, "first differs"), (torch.cat, "TypeError")])
def test_the_first_operator_that_differs_is_named(wrong, words, monkeypatch, tmp_path):
    monkeypatch.setitem(PLAIN, "Tanh", wrong)
    with pytest.raises(InputError, match="Tanh, where it makes '4'") as caught:
        import_onnx(channels_last(tmp_path / "a.onnx"), (16, 16))
    assert words in str(caught.value)


def test_a_file_that_cannot_be_trained_is_still_quantised_and_scored(shapes, tmp_path):
    model = Model(lambda m, x: ((y := m.inner(x)).topk(2).values, y), inner=nn.Identity())
    model.inner, names = shapes.model, {"input_names": ["pixels"], "output_names": ["best", "logits"]}
    images = torch.zeros(1, 3, SIDE, SIDE)
    torch.onnx.export(model, (images,), tmp_path / "a.onnx", dynamo=False, opset_version=11, **names)
    options = {"mean": 0.5, "std": 0.5, "budget": "5s", "output": tmp_path / "run"}
    result = edgesel.search(tmp_path / "a.onnx", shapes.folder, **options)
    assert any("cannot train through TopK" in note for note in result.notes)
    file = edgesel.export(result, tmp_path / "int8.onnx", pick="original-int8")
    assert file.model.val_accuracy > 98 and file.model.test_accuracy > 98 and file.model.latency_ms
    assert {"TopK", "QuantizeLinear"} <= {node.op_type for node in onnx.load(file.path).graph.node}
    best, logits = onnxruntime.InferenceSession(file.path).run(None, {"pixels": images.numpy()})
    assert best.shape == (1, 2) and best.max() == logits.max()
    with pytest.raises(InputError, match="has no PyTorch network"):
        edgesel.export(result, tmp_path / "a.safetensors")


def test_a_channels_last_file_that_cannot_be_trained_keeps_its_layout(shapes, tmp_path):
    source, options = channels_last(tmp_path / "a.onnx", "Softsign"), {"size": "24x32", "budget": "5s"}
    result = edgesel.search(source, shapes.folder / "val" / "bar", output=tmp_path / "run", **options)
    feed = {"image:0": np.random.default_rng(1).random((1, 24, 32, 3), np.float32)}
    files = source, edgesel.export(result, tmp_path / "int8.onnx", pick="original-int8").path
    assert mismatch(*(onnxruntime.InferenceSession(file).run(["mask:0"], feed) for file in files)) < 0.2


def test_a_file_that_cannot_be_quantised_either_says_why(shapes, tmp_path):
    model = Model(lambda m, x: m.first(x).relu().nonzero(), first=conv(3, 4))
    torch.onnx.export(model, (torch.zeros(1, 3, 8, 8),), tmp_path / "a.onnx", dynamo=False)
    with pytest.raises(InputError, match="Nor can it be quantised: after NonZero"):
        edgesel.search(tmp_path / "a.onnx", shapes.folder, output=tmp_path / "run")
