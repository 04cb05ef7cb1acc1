"""Training kernel-vae: the autoencoder by its ELBO, then the classifier on the frozen encoder's latents."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Data, Split
from edgesel.models.flipout import LatentClassifier, gaussian_kl
from edgesel.models.kernel_vae import KernelVAE
from edgesel.training import supervised
from edgesel.training.epochs import History, Schedule, train_epochs

# The patiences and the minimum gain are the paper's.
AUTOENCODER = Schedule(epochs=12, learning_rate=5e-3, batch_size=64, patience=5, min_gain=1)
CLASSIFIER = Schedule(epochs=20, learning_rate=2e-2, batch_size=256, patience=10)
# The KL term starts heavy and falls to the ELBO's own weight. Latents then come into use one by one, the most
# useful first. Otherwise all share the work equally, and none can be spared.
FIRST_KL_WEIGHT = 6.0
KL_WEIGHT_FALLS_FOR = 0.5  # of the schedule
WATCHED_IMAGES = 2000  # of val: enough to see a gain of 1 in the reconstruction loss


@dataclass(frozen=True)
class Latents:
    """A split as the encoder sees it: (examples, kernels) each, and the labels."""

    mean: torch.Tensor
    deviation: torch.Tensor
    labels: torch.Tensor

    def __getitem__(self, indices: np.ndarray | slice) -> Latents:
        return Latents(self.mean[indices], self.deviation[indices], self.labels[indices])

    def only(self, kernels: list[int]) -> Latents:
        """With every other latent at 0, which is what the classifier gets once a kernel is removed."""
        kept = torch.zeros_like(self.mean[0])
        kept[kernels] = 1
        return Latents(self.mean * kept, self.deviation * kept, self.labels)

    def sample(self, generator: torch.Generator | None = None) -> torch.Tensor:
        return self.mean + self.deviation * torch.randn(self.mean.shape, generator=generator).to(self.mean)


@torch.no_grad()
def encode(model: KernelVAE, split: Split, preprocessing: Preprocessing | None) -> Latents:
    batches = supervised.batches_of(split, preprocessing, supervised.device_of(model))
    with supervised.channels_last(model, split, preprocessing):
        means, deviations = zip(*(model.encoder(*batch) for batch in batches), strict=True)
    return Latents(torch.cat(means), torch.cat(deviations), supervised.labels_of(split))


def pixels_of(images: torch.Tensor, preprocessing: Preprocessing | None) -> torch.Tensor:
    """Undo the normalisation: the decoder's cross-entropy needs targets from 0 to 1."""
    if preprocessing:
        mean, std = (images.new_tensor(v).view(-1, 1, 1) for v in (preprocessing.mean, preprocessing.std))
        images = images * std + mean
    return images.clamp(0, 1)


def fit_autoencoder(
    model: KernelVAE,
    data: Data,
    preprocessing: Preprocessing | None,
    schedule: Schedule = AUTOENCODER,
    checkpoint: Path | None = None,
) -> History:
    """Uses no labels. The scores are minus the reconstruction loss on val."""
    device = supervised.device_of(model)
    watched = data.val.subset(np.random.default_rng(0).permutation(len(data.val))[:WATCHED_IMAGES])

    def reconstruction_loss(images: torch.Tensor, latents: torch.Tensor) -> torch.Tensor:
        with supervised.mixed_precision(device):
            logits = model.decoder(latents)
        pixels = pixels_of(images, preprocessing)
        return F.binary_cross_entropy_with_logits(logits.float(), pixels, reduction="sum")

    def negative_elbo(indices: np.ndarray, done: float) -> torch.Tensor:
        (images,) = supervised.inputs_of(data.train, indices, preprocessing, device)
        mean, deviation = model.encoder(images)
        reconstruction = reconstruction_loss(images, mean + deviation * torch.randn_like(mean))
        kl_weight = float(np.interp(done, [0, KL_WEIGHT_FALLS_FOR], [FIRST_KL_WEIGHT, 1]))
        return (reconstruction + kl_weight * gaussian_kl(mean, 2 * deviation.log()).sum()) / len(indices)

    def score() -> float:
        batches = supervised.batches_of(watched, preprocessing, device)
        return -sum(reconstruction_loss(x, model.encoder(x)[0]).item() for (x,) in batches) / len(watched)

    with supervised.channels_last(model, data.val, preprocessing):
        return train_epochs(
            torch.nn.ModuleList([model.encoder, model.decoder]),
            len(data.train),
            negative_elbo,
            score,
            schedule,
            title="Autoencoder",
            describe=lambda score: f"val reconstruction loss {-score:.1f}",
            checkpoint=checkpoint,
        )


def fit_classifier(
    classifier: LatentClassifier,
    train: Latents,
    val: Latents,
    schedule: Schedule = CLASSIFIER,
    checkpoint: Path | None = None,
) -> History:
    examples = len(train.labels)

    def negative_elbo(indices: np.ndarray, _: float) -> torch.Tensor:
        batch = train[indices]
        logits = classifier.layers(batch.sample())
        return F.cross_entropy(logits, batch.labels.to(logits.device)) + classifier.kl() / examples

    def score() -> float:
        return supervised.percent_correct(classifier.typical_logits(val.mean).argmax(1), val.labels)

    return train_epochs(
        classifier, examples, negative_elbo, score, schedule, title="Classifier", checkpoint=checkpoint
    )


def fit(
    model: KernelVAE,
    data: Data,
    preprocessing: Preprocessing | None,
    autoencoder: Schedule = AUTOENCODER,
    classifier: Schedule = CLASSIFIER,
    *,
    checkpoints: Path,
) -> History:
    """Both stages. The history is the autoencoder's."""
    history = fit_autoencoder(
        model, data, preprocessing, autoencoder, checkpoints / "autoencoder.safetensors"
    )
    train, val = (encode(model, split, preprocessing) for split in (data.train, data.val))
    fit_classifier(model.classifier, train, val, classifier, checkpoints / "classifier.safetensors")
    return history
