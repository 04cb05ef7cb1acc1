"""The networks that have a name of their own. They start untrained."""

from collections.abc import Callable

from torch import nn

from edgesel.models.kernel_vae import KernelVAE
from edgesel.models.paper_cnn import PaperCNN

# Each takes the number of classes, the number of input channels and the input's (height, width).
BUILT_IN: dict[str, Callable[[int, int, tuple[int, int]], nn.Module]] = {
    "paper-cnn": PaperCNN,
    "kernel-vae": KernelVAE,
}
