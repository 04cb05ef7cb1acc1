import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import edgesel
from edgesel.cli.main import main
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.targets import runner
from edgesel.targets.connect import open_target
from edgesel.targets.device import Timing
from edgesel.targets.onnx_files import read_onnx
from edgesel.targets.steadiness import unsteadiness
from tests.targets.graphs import brightest_channel, images, network

QUICK = ("--seconds", "0.05", "--threads", "1")
COLOURS = ["red", "green", "blue"]  # not in the folders' order
CARD = ModelCard(preprocessing=Preprocessing(size=(8, 8), mean=(0, 0, 0), std=(1, 1, 1)), class_names=COLOURS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "large.onnx").write_bytes(network(128))
    (tmp_path / "[small].onnx").write_bytes(network(int8=True))
    (tmp_path / "colours.onnx").write_bytes(brightest_channel(CARD))


@pytest.fixture
def colours(tmp_path):
    """Class folders in which a quarter of the test images have the wrong colour."""
    for split in ("train", "val", "test"):
        for label, name in enumerate(COLOURS):
            (tmp_path / "data" / split / name).mkdir(parents=True)
            for number in range(4):
                pixels = np.random.default_rng([label, number, len(split)]).integers(
                    50, size=(9, 9, 3), dtype=np.uint8
                )
                pixels[..., label - (split == "test" and number == 0)] += 200
                Image.fromarray(pixels).save(tmp_path / "data" / split / name / f"{number}.png")
    return "data"


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *QUICK, *arguments])


def test_a_bench_over_ssh(sshd, colours):
    result = json.loads(bench("colours.onnx", "--target", sshd.spec(), "--data", colours, "--json").stdout)
    assert result["device"]["remote"]
    assert (result["split"], result["metric"], result["models"][0]["accuracy"]) == ("test", "accuracy", 75)
    assert result["models"][0]["peak_memory_mb"] > 0


def test_a_sweep_compares_within_each_thread_count():
    rows = edgesel.bench("large.onnx", "[small].onnx", threads=[1, 2], seconds=0.03).models
    assert [(row.threads, row.precision) for row in rows] == [
        (1, "fp32"),
        (1, "int8"),
        (2, "fp32"),
        (2, "int8"),
    ]
    for first, second in (rows[:2], rows[2:]):
        assert (first.speedup, first.speedup_error) == (1, None)
        assert second.speedup == first.latency_ms / second.latency_ms
        assert second.speedup_error > 0


def test_the_table(colours):
    shown = bench("colours.onnx", "colours.onnx", "--data", colours, "--sustained", "0.1s").stdout
    assert "test accuracy" in shown and shown.count("75.00") == 2
    assert "colours.onnx (2): " in shown and shown.count("at the end") == 2


def test_data_with_other_classes_is_refused(tmp_path, colours):
    card = ModelCard(preprocessing=CARD.preprocessing)
    (tmp_path / "eight.onnx").write_bytes(network(8, (1, 3, 8, 8), card=card))
    result = bench("eight.onnx", "--data", colours)
    assert result.exit_code == 2 and "8" in result.stderr and "classes" in result.stderr


def test_a_problem_is_never_shown_as_clean(tmp_path):
    (tmp_path / "[half].onnx").write_bytes(network(card=ModelCard(precision="fp16")))
    assert "* Not clean, [half].onnx: It ran in fp32" in bench("[half].onnx").stdout
    assert json.loads(bench("[half].onnx", "--json").stdout)["clean"] is False


def test_bench_needs_only_its_own_requirements(colours):
    heavy = [
        "torch",
        "onnx",
        "onnxsim",
        "onnxscript",
        "pymoo",
        "matplotlib",
        "jinja2",
        "safetensors",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({heavy})); from edgesel.cli.main import main; main()"
    )
    command = [sys.executable, "-c", code, "bench", "colours.onnx", "--data", colours, "--json", *QUICK]
    assert json.loads(subprocess.check_output(command))["models"][0]["accuracy"] == 75


def test_weights_in_a_second_file(tmp_path):
    onnx.save(onnx.load("large.onnx"), "split.onnx", save_as_external_data=True, location="split.data")
    model = read_onnx(tmp_path / "split.onnx")
    (tmp_path / "split.data").write_bytes(b"short")
    with open_target("cpu", 1) as target:
        np.testing.assert_array_equal(target.run(model, images()), target.run(network(128), images()))
    assert "is shorter than" in bench("split.onnx").stderr
    (tmp_path / "split.data").unlink()
    assert "keeps its weights in split.data" in bench("split.onnx").stderr


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, (), "Cannot read bad.onnx"),
        (b"", (), "not an ONNX file"),
        (b"PK\x03\x04 a checkpoint", (), "not an ONNX file"),
        (network()[:-200], (), "is damaged"),
        (network(ir=99), (), "bad.onnx: onnxruntime"),
        (network(shape=(1, 3, "h", "w")), (), "bad.onnx: input image has the open shape"),
        (network(), ("--threads", "1,many"), "--threads"),
        (network(), ("--seconds", "soon"), "--seconds"),
        (network(), ("--data", "."), "does not say how to prepare images"),
        (network(), ("--target", "profile.json"), "only describes a board"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "bad.onnx").write_bytes(content)
    result = bench("large.onnx", "bad.onnx", *options)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def rounds(*values):
    middle = float(np.median(values))
    return Timing(median_ms=middle, p90_ms=0, p99_ms=0, load_ms=0, rounds_ms=values, runs=len(values))


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ((5, 5, 5, 5), "2.00 ± 0.04x faster"),
        ((20, 20, 20, 20), "2.00 ± 0.04x slower"),
        ((4, 6, 4, 6), "2.00 ± 0.76x faster"),
        ((7, 12, 8, 11), "no measurable difference"),
        ((9.9, 9.9, 9.9, 9.9), "no measurable difference"),
    ],
)
def test_speedups_carry_their_uncertainty(new, expected):
    assert runner.verdict(*runner.speedup(dict(rounds(10, 10, 10, 10)), dict(rounds(*new)))) == expected


def test_drift_and_noise_are_noticed():
    assert unsteadiness(rounds(10, 10.1, 30, 9.9, 10)) == []
    assert "rose 18%" in unsteadiness(rounds(10, 10, 11, 11.8, 11.8))[0]
    assert "differ by 30%" in unsteadiness(rounds(10, 8, 12, 7, 13, 10))[0]


def test_a_channels_last_file_whose_constant_is_in_a_second_file(tmp_path):
    weights = onnx.numpy_helper.from_array(np.ones((3, 5), np.float32), "w")
    nodes = [
        onnx.helper.make_node("Constant", [], ["w"], value=weights),
        onnx.helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    given, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in {"x": ["n", "h", "w", 3], "y": None}.items()
    )
    graph, opsets = onnx.helper.make_graph(nodes, "g", [given], [result]), [onnx.helper.make_opsetid("", 15)]
    model = onnx.helper.make_model_gen_version(graph, opset_imports=opsets)
    onnx.save(
        model, tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    assert edgesel.bench(tmp_path / "a.onnx", size=20, seconds=0.05).models[0].latency_ms > 0
