"""The public surface, and what it costs to import."""

import json
import subprocess
import sys

from click.testing import CliRunner

import edgesel
from edgesel.cli.main import main


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(edgesel, name).__doc__ for name in edgesel.__all__)


def test_help_and_export_need_no_torch_and_telemetry_is_off():
    program = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', None)\n"
        "from edgesel.cli.main import main\n"
        "main(['--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'onnxruntime'} & sys.modules.keys()\n"
        "import edgesel.api.exporting\n"
        "assert 'torch' not in sys.modules and os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_the_demo_trains_searches_exports_and_benchmarks(tmp_path):
    outcome = CliRunner().invoke(
        main, ["demo", "--budget", "5s", "--json", "-o", str(tmp_path / "run")], catch_exceptions=False
    )
    result = json.loads(outcome.stdout)
    assert result["search"]["original"]["test_accuracy"] > 80
    assert [row["file"] for row in result["benchmark"]["models"]] == [
        str(tmp_path / "run" / name) for name in ("original.onnx", "model.onnx")
    ]
