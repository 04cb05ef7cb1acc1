"""Backward elimination: remove the cheapest channels, repair, and look again."""

import math

import numpy as np
import torch

from edgesel.ranking.costs import GroupCosts, Reader

ROUNDS = 12


@torch.no_grad()
def saliency_order(group: GroupCosts) -> np.ndarray:
    """The group's places, the cheapest to remove first."""
    left, readers, order = np.arange(len(group.tokens)), group.readers, []
    at_once = math.ceil(len(left) / ROUNDS)
    while len(left):
        ranked = np.argsort(group.plain[left] + sum(map(_single_costs, readers)), kind="stable")
        going, staying = ranked[:at_once], ranked[at_once:]
        order.append(left[going])
        left = left[staying]
        readers = [_repaired(reader, going, staying) for reader in readers] if len(left) else []
    return np.concatenate(order)


def _single_costs(reader: Reader) -> np.ndarray:
    count = len(reader.precision) // reader.block
    blocks = (
        reader.precision.view(count, reader.block, count, reader.block)
        .diagonal(dim1=0, dim2=2)
        .permute(2, 0, 1)
    )
    effects = reader.effect.T.reshape(count, reader.block, -1)
    return (torch.linalg.inv_ex(blocks).inverse * (effects @ effects.mT)).sum((1, 2)).cpu().numpy()


def _repaired(reader: Reader, going: np.ndarray, staying: np.ndarray) -> Reader:
    gone, rest = reader.columns(going), reader.taking(staying)
    rows = reader.precision[gone]
    across = rows[:, reader.columns(staying)]
    shift = torch.linalg.solve_ex(rows[:, gone], across).result
    rest.effect.addmm_(reader.effect[:, gone], shift, alpha=-1)
    rest.precision.addmm_(across.T, shift, alpha=-1)
    return rest
