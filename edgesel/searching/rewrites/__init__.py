"""The kinds of cut. Ranks follow widths, on which they depend."""

from edgesel.searching.rewrites.input_size import InputSize
from edgesel.searching.rewrites.parts import Activations, Branches, Gates
from edgesel.searching.rewrites.precision import Quantisation
from edgesel.searching.rewrites.ranks import Ranks
from edgesel.searching.rewrites.widths import Widths

REWRITES = (InputSize, Quantisation, Branches, Activations, Gates, Widths, Ranks)
