import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from edgesel.core.errors import InputError
from edgesel.graph.storage import GRAPH_KEY, VERSION, is_stored_network, read_network, to_bytes
from tests.graph.checks import captured
from tests.graph.structures import PRUNABLE


def store(name, folder):
    network, path = captured(PRUNABLE[name]()), folder / "network.safetensors"
    path.write_bytes(to_bytes(network))
    return network, path


@pytest.mark.parametrize(
    "name", ["attention by hand", "integer and unused inputs", "returns dict", "returns list with None"]
)
def test_round_trip(name, tmp_path):
    network, path = store(name, tmp_path)
    loaded, inputs = read_network(path), network.noise(3)
    assert is_stored_network(path)
    assert (loaded.graph, loaded.card, loaded.size) == (network.graph, network.card, network.size)
    torch.testing.assert_close(loaded(*inputs), network(*inputs), rtol=0, atol=0)


def test_a_named_tuple_keeps_its_fields(tmp_path):
    network, path = store("returns named tuple", tmp_path)
    assert read_network(path)(*network.noise()).labels.shape == (2, 5)


def with_operator(op):
    return lambda graph: graph["nodes"][0].__setitem__(1, op)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        *(
            (with_operator(op), "not one that edgesel runs")
            for op in ("os.system", "from_file.default", "save.default", "add_.Tensor", "__class__.__init__")
        ),
        (lambda graph: graph.update(version=VERSION + 1), "Upgrade edgesel"),
        (lambda graph: graph["trainable"].popitem(), "it lacks"),
        (lambda graph: graph.pop("outputs"), "not a network that edgesel saved"),
    ],
)
def test_an_altered_file_is_refused(alter, message, tmp_path):
    path = store("focus", tmp_path)[1]
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    alter(graph := json.loads(metadata[GRAPH_KEY]))
    save_file(load_file(path), tmp_path / "altered", metadata | {GRAPH_KEY: json.dumps(graph)})
    with pytest.raises(InputError, match=message):
        read_network(tmp_path / "altered")


def test_plain_weights_are_not_a_network(tmp_path):
    save_file({"weight": torch.ones(2)}, path := tmp_path / "weights.safetensors")
    assert not is_stored_network(path)
    with pytest.raises(InputError, match="export --torch"):
        read_network(path)
