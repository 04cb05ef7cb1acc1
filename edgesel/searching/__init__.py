"""The search: which candidates to build, and for how long to train them."""
