import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.data.fashion import open_fashion
from edgesel.graph.masking import masking
from edgesel.models.trained import load_trained
from edgesel.selection.fixed_size import Selector, removal_counts
from edgesel.selection.kernel_orders import klds_order, sfs_order
from edgesel.selection.removal_fitness import fitness_on_val, kept_after
from edgesel.training.supervised import accuracy
from edgesel.training.variational import Latents, encode


@pytest.fixture(scope="module")
def data():
    whole, first = open_fashion(), np.random.default_rng(0).permutation
    train, val = (
        whole.train.subset(first(len(whole.train))[:900]),
        whole.val.subset(first(len(whole.val))[:160]),
    )
    return replace(whole, train=train, val=val, test=None)


@pytest.fixture(scope="module")
def cnn(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("cnn") / "cnn"
    return prepare_job(
        edgesel.train("paper-cnn", data, size=15, epochs=8, output=output), data, ModelOptions(), seed=0
    )


@pytest.fixture(scope="module")
def vae(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("vae") / "vae"
    return edgesel.train("kernel-vae", data, size=20, epochs=10, batch_size=32, output=output)


def val_accuracy(job, network):
    return accuracy(network, job.data.val, network.card.preprocessing)


def test_the_papers_shares_are_its_filter_counts(cnn):
    assert removal_counts(cnn, 0.156, "conv*") == [5, 10, 10, 0]
    assert removal_counts(cnn, 0.313) == [10, 20, 20, 40]
    with pytest.raises(edgesel.InputError, match="such as conv1"):
        removal_counts(cnn, 0.5, "conv1,cnov2")


def test_the_gas_fitness_is_the_masked_models_accuracy(cnn):
    removal = ((0, 5, 9), (1, 2), (63,), ())
    images = torch.from_numpy(cnn.data.val.inputs(np.arange(160), cnn.original.card.preprocessing)[0])
    logits = cnn.original.run([images], masking(cnn.channels, kept_after(removal, cnn.channels)))[0]
    expected = 100 * (logits.argmax(1).numpy() == cnn.data.val.labels).mean()
    assert fitness_on_val(cnn, 0)([removal]) == pytest.approx([expected])


@pytest.mark.parametrize("method", ["ga", "sfs"])
def test_searches_cut_to_size_and_beat_chance(cnn, method):
    counts, selector = removal_counts(cnn, 0.7, "conv3"), Selector(cnn, 0)
    plan = selector.plan(method, counts)
    assert {layer: len(rows) for layer, rows in plan.kept.items()} == {"conv3": 19}
    chance = [
        val_accuracy(cnn, cnn.space.build(Selector(cnn, seed).plan("random", counts))) for seed in range(5)
    ]
    assert val_accuracy(cnn, selector.network(plan)) > np.mean(chance)


def test_retraining_makes_up_for_a_cut(cnn):
    selector = Selector(cnn, 0)
    plan = selector.plan("random", removal_counts(cnn, 0.4))
    cut, retrained = (val_accuracy(cnn, selector.network(plan, retrain=epochs, lr=2e-3)) for epochs in (0, 3))
    assert retrained > cut + 5


def test_both_orders_start_with_the_latent_that_tells_the_classes_apart():
    torch.manual_seed(0)
    labels, mean, deviation = torch.arange(600) % 2, torch.zeros(600, 16), torch.ones(600, 16)
    mean[:, 11], deviation[:, 11] = 2.0 * labels - 1, 0.8
    latents = Latents(mean, deviation, labels)
    assert klds_order(latents)[0] == 11 == sfs_order(latents[:400], latents[400:], steps=1)[0]


def test_a_pruned_kernel_vae_exports_its_uncertainties(vae, data, tmp_path):
    run = edgesel.select(vae, data, method="klds", remove="31.25%", output=tmp_path / "run")
    model = load_trained(vae.model)
    latents = encode(model, data.val, vae.preprocessing)
    kept = klds_order(encode(model, data.train, vae.preprocessing))[:11]
    assert json.loads((run.run / "candidates" / "selected.plan.json").read_text())["kept"] == dict.fromkeys(
        ["encoder.conv2", "encoder.mean", "encoder.log_variance"], sorted(kept)
    )
    # Each kernel takes its filter, two heads on a 4x4 map, and a mean and a scale for each of 120 units.
    assert run.original.parameters - run.chosen.parameters == 5 * (32 * 25 + 1 + 2 * 17 + 2 * 120)

    edgesel.export(run, tmp_path / "vae.onnx", dynamic_batch=True)
    session = onnxruntime.InferenceSession(tmp_path / "vae.onnx")
    images = np.ascontiguousarray(data.val.inputs(np.arange(160), vae.preprocessing)[0])
    expected = model.classifier(latents.only(kept).mean, latents.only(kept).deviation)
    assert [output.name for output in session.get_outputs()] == ["probabilities", "aleatoric", "epistemic"]
    for ours, theirs in zip(session.run(None, {"input": images}), expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)


def test_retraining_kernel_vae_leaves_its_encoder_alone(vae, data):
    job = prepare_job(vae, data, ModelOptions(), seed=0)
    selector = Selector(job, 0)
    plan = selector.plan("random", removal_counts(job, 0.6))
    cut, retrained = (selector.network(plan, retrain=epochs) for epochs in (0, 15))
    assert torch.equal(cut.weights["encoder.conv2.weight"], retrained.weights["encoder.conv2.weight"])
    assert val_accuracy(job, retrained) > val_accuracy(job, cut)
