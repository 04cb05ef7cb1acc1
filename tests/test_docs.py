"""edgesel's and Ultralytics' commands in the docs run, and links lead somewhere."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from PIL import Image

import edgesel
from edgesel.cli.main import main
from tests import drawn_boxes
from tests.shapes import draw

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(page):
    lines = re.findall(
        r"^(?:\$ )?edgesel (.*)$",
        "".join(re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.S)).replace("\\\n", ""),
        re.M,
    )
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(scope="module")
def earlier_work(shapes, tmp_path_factory):
    """What a page takes for granted: data, a factory, its weights, a run and exports."""
    home = tmp_path_factory.mktemp("earlier")
    (home / "photos").symlink_to(shapes.folder)
    (home / "nets.py").write_text("from tests.shapes import Classifier as build")
    shutil.copy(shapes.weights, home / "best.safetensors")
    images, labels, _ = draw(90, 0)
    small = images[:, ::2, ::2] // (1 + labels[:, None, None, None]).astype(np.uint8)  # so, quick to learn
    np.savez(home / "few.npz", x_train=small[:60], y_train=labels[:60], x_val=small[60:], y_val=labels[60:])
    run = edgesel.search(shapes.model, shapes.folder, budget=0.1, output=home / "runs/mine")
    edgesel.export(run, home / "earlier.onnx", pick="original")
    edgesel.export(run, home / "earlier.safetensors", torch=True)
    return home


@pytest.mark.parametrize("page", list(filter(commands_in, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run_in_turn(page, earlier_work, request, tmp_path, monkeypatch):
    """With small stand-ins for models, data, boards and clusters, and for less time."""
    monkeypatch.chdir(shutil.copytree(earlier_work, tmp_path / "work", symlinks=True))
    stand_ins = {
        "timm:.*": "nets.py:build",
        "best.pt": "best.safetensors",
        "mnist/|cifar10.npz": "few.npz",
        "5m": "0.2s",
    }
    if "data.yaml" in str(commands_in(page)):
        drawn = request.getfixturevalue("drawn")
        stand_ins |= {
            "yolo.pt": f"{drawn_boxes.__file__}:finder --weights {drawn.weights}",
            "data.yaml": str(drawn.data),
        }
    if "ssh://" in str(commands_in(page)):
        stand_ins["ssh://.*"] = request.getfixturevalue("sshd").spec()
    if "tcp://" in str(commands_in(page)):
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
        )
        request.addfinalizer(cluster.close)
        stand_ins["tcp://.*"] = cluster.scheduler_address
    sooner = {
        "search": ["--budget", "0.1s"],
        "train": ["--epochs", "6", "--batch-size", "16"],
        "bench": ["--seconds", "0.05"],
    }
    for words in commands_in(page):
        for pattern, stand_in in stand_ins.items():
            words = [
                new
                for word in words
                for new in (shlex.split(stand_in) if re.fullmatch(pattern, word) else [word])
            ]
        for before, word in pairwise(words):
            if word.endswith((".onnx", ".safetensors")) and before != "-o" and not Path(word).exists():
                shutil.copy(f"earlier{Path(word).suffix}", word)
        outcome = CliRunner().invoke(main, words + sooner.get(words[0], []), catch_exceptions=False)
        assert outcome.exit_code == 0, f"{shlex.join(words)}: {outcome.output}"
    for line in re.findall(r"^yolo .*", page.read_text(), re.M):
        Image.fromarray(drawn_boxes.draw(1, 5)[0][0]).save("photo.jpg")
        request.getfixturevalue("ultralytics").cfg.entrypoint(f"{line} save=True project={tmp_path}")
        assert (tmp_path / "predict/photo.jpg").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
