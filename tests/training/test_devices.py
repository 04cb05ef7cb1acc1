import pytest
import torch

from edgesel.core.errors import InputError
from edgesel.training.devices import batch_size_at, choose_device


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    return lambda *capability: monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)


def test_a_gpu_is_used_only_if_pytorch_has_kernels_for_it(gpu):
    gpu(7, 5)
    assert choose_device("auto").type == "cuda"
    gpu(6, 1)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match=r"sm_61.* from sm_75.* --device cpu"):
        choose_device("cuda")


def test_a_gpu_gets_larger_batches():
    values = 3 * 224 * 224
    assert batch_size_at(values, torch.device("cuda")) > 4 * batch_size_at(values, torch.device("cpu"))
