"""The KLDS paper's control, as a MODEL: kernel-vae with every latent reading every kernel."""

from edgesel.models.kernel_vae import KernelVAE


def for_mnist() -> KernelVAE:
    return KernelVAE(10, 1, (28, 28), per_kernel=False)
