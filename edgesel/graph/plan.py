"""What to remove from a model. Every method produces one of these."""

from typing import Any, Literal

from pydantic import BaseModel

Precision = Literal["fp32", "int8", "fp16"]
type Grids = dict[str, tuple[float, int, int]]  # INT8's step, and the fewest and most steps from zero


class Plan(BaseModel, frozen=True):
    version: int = 1
    kept: dict[str, list[int]] = {}  # output channels of each layer that shrinks, numbered as in the original
    dropped: list[str] = []  # residual branches, each named after its last layer
    rectified: list[str] = []  # blocks of activations that become ReLUs, each named after its first layer
    ungated: list[str] = []  # gates that become constants, each named after its last layer
    ranks: dict[str, int] = {}  # of the convolutions that become two factors
    size: tuple[int, int] | None = None  # None keeps the original's
    frame: tuple[int, int] | None = None  # a larger input, of which the network reads the middle `size`
    precision: Precision = "fp32"
    float_layers: int = 0  # how many of the first layers an INT8 model leaves in float
    removed_by: dict[str, dict[str, int]] = {}  # for each group, how many channels each criterion took

    @property
    def cuts(self) -> bool:
        """Whether it changes the layers, and not only their input or precision."""
        return bool(self.kept or self.dropped or self.rectified or self.ungated or self.ranks)

    def having(self, **values: Any) -> Plan:
        return self.model_copy(update=values)
