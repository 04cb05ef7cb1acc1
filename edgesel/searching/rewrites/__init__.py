"""The kinds of cut, each in a file of its own."""

from edgesel.searching.rewrites.activations import Activations
from edgesel.searching.rewrites.branches import Branches
from edgesel.searching.rewrites.input_size import InputSize
from edgesel.searching.rewrites.precision import Quantisation
from edgesel.searching.rewrites.widths import Widths

REWRITES = (InputSize, Quantisation, Branches, Activations, Widths)
