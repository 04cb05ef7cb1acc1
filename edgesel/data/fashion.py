"""The part of Fashion-MNIST that ships with edgesel, for the demo. fashion/LICENSE gives the credit."""

from pathlib import Path

from edgesel.data.dataset import Data
from edgesel.data.reading import open_data

FASHION = Path(__file__).parent / "fashion" / "fashion.npz"


def open_fashion() -> Data:
    return open_data(FASHION)
