import json

import pytest
from click.testing import CliRunner
from torch import nn

import edgesel
from edgesel.cli.main import main


class HalfFrozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.summed = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 4, 1)
        self.inner, self.outer, self.head = (
            nn.Conv2d(4, 16, 3, padding=1),
            nn.Conv2d(16, 4, 1),
            nn.Linear(4, 2),
        )

    def forward(self, x):
        x = self.summed(self.stem(x).relu()).cumsum(1)
        return self.head((x + self.outer(self.inner(x).relu())).mean((2, 3)))


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    monkeypatch.setattr("edgesel.api.inspection.MOST_PROBES", 8)


def inspected(*options):
    return CliRunner().invoke(main, ["inspect", f"{__file__}:HalfFrozen", "--size", "16", *options])


def test_groups_branches_and_shares():
    found = json.loads(inspected("--json", "--threads", "1").stdout)
    assert {g["name"]: g["channels"] for g in found["groups"] if not g["frozen"]} == {"stem": 8, "inner": 16}
    assert [(b["layers"], b["parameters"]) for b in found["branches"]] == [(["inner", "outer"], 592 + 68)]
    # Only the head, and the biases of `summed` and `outer`, touch no channel that can go.
    assert found["parameters"] == 738 and found["prunable_parameter_share"] == pytest.approx(1 - 18 / 738)
    times = [layer["predicted_ms"] for layer in found["layers"]]
    assert found["prunable_time_share"] == pytest.approx(sum(times[:-1]) / sum(times))
    assert sum(times) <= found["predicted_latency_ms"] and found["device"]["threads"] == 1


def test_the_tables_say_why_a_group_is_frozen():
    lines = inspected().stdout.splitlines()
    assert any(line.startswith("summed") and "cumsum" in line for line in lines)
    assert "97.6% of the parameters" in lines[-1]


def test_a_model_with_nothing_to_prune():
    found = edgesel.inspect(nn.Conv2d(3, 4, 1), size=8)
    assert [group.frozen for group in found.groups] == ["part of the model's output"]
    assert found.prunable_parameter_share == found.prunable_time_share == 0


def test_an_unknown_target_is_refused():
    result = inspected("--target", "gpu0")
    assert result.exit_code == 2 and "gpu0" in result.stderr
