"""How far short chains have moved, compared with independent draws.

In a chain that has crossed its posterior, each move tends to undo the one before. In a random walk
it does not, however the walk is scaled, so this needs no estimate of the posterior's width.
"""

import numpy as np

from sbcframe.maths.arrays import Array

FEWEST_DRAWS = 15

# The expected sum of both reversals, for a random walk and for independent normal draws.
_WALK, _INDEPENDENT = 0.07, 0.7


def movement(chains: Array) -> Array:
    """Return a number for each row that averages 0 for a random walk and 1 for independent draws.

    It is 0 for a constant row, or NaN if that is a whole number, which may be all but certain.
    """
    total = np.zeros(len(chains))
    for lag in chains.shape[1] // 8, chains.shape[1] // 4:
        moves = chains[:, lag:] - chains[:, :-lag]
        moves /= np.abs(moves).max(axis=1, keepdims=True)
        undone = -np.einsum("ij,ij->i", moves[:, lag:], moves[:, :-lag])
        total += np.nan_to_num(undone / np.einsum("ij,ij->i", moves, moves))
    found = np.where(
        np.isfinite(chains).all(axis=1), (total - _WALK) / (_INDEPENDENT - _WALK), np.nan
    )
    first = chains[:, 0]
    is_constant = (chains == first[:, None]).all(axis=1)
    return np.where(is_constant, np.where(first == np.rint(first), np.nan, 0), found)
