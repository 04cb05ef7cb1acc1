"""What a total can hide: the losses of single classes, and of a model's other outputs."""

from pydantic import BaseModel


class Part(BaseModel, frozen=True):
    """One class, target or output, against the original."""

    name: str
    measure: str
    images: int
    before: float
    after: float
    drop: float
    cautious_drop: float  # what is held to the limit


class Breakdown(BaseModel, frozen=True):
    worst_class: Part | None = None  # by its drop
    riskiest_class: Part | None = None  # by its cautious drop
    class_mean_drop: float | None = None
    cautious_class_mean_drop: float | None = None
    worst_output: Part | None = None  # of those that the total does not cover
    companion: Part | None = None  # mAP50, beside mAP50-95
