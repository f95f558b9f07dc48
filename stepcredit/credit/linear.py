"""Solving V = source + P·V, the linear system behind every exact Bellman solve."""

import numpy as np

from stepcredit.credit.arrays import Floats, Ints


def solve_linear(state: Ints, successor: Ints, weight: Floats, source: Floats) -> Floats:
    """The V with V[s] = source[s] + the sum of weight · V[successor] over the edges that leave s.

    A successor beyond the last state is worth 0.
    """
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import spsolve

    size = len(source)
    inner = successor < size
    moves = csc_array((weight[inner], (state[inner], successor[inner])), shape=(size, size))
    return np.asarray(spsolve(eye_array(size, format="csc") - moves, source), dtype=np.float64)
