"""Limited-memory BFGS in single precision.

scipy's works in double precision and holds the interpreter lock, and its first step has unit length. With tens
of thousands of unknowns and a cost that takes a millisecond, it would take longer than the cost itself.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from arthroquant.imaging.volume import Array

Objective = Callable[[Array], tuple[float, Array]]

MEMORY = 6
SUFFICIENT_DECREASE = 1e-4
MOST_BACKTRACKS = 4


def minimise(objective: Objective, start: Array, *, iterations: int, first_step: float, tolerance: float) -> Array:
    """Descend from `start`, until two steps in a row gain less than `tolerance`.

    The unknowns must be scaled alike; the first step has the length `first_step`.
    """
    position = start
    cost, gradient = objective(position)
    scale = first_step / (float(np.linalg.norm(gradient)) + 1e-20)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    idle = 0
    for _ in range(iterations):
        step = -gradient
        shares = []
        for moved, turned, curvature in reversed(history):
            shares.append(float(moved @ step) / curvature)
            step -= shares[-1] * turned
        step *= scale
        for (moved, turned, curvature), share in zip(history, reversed(shares), strict=True):
            step += (share - float(turned @ step) / curvature) * moved

        for _ in range(MOST_BACKTRACKS):
            new_cost, new_gradient = objective(position + step)
            if new_cost <= cost + SUFFICIENT_DECREASE * float(gradient @ step):
                break
            step *= 0.3
        else:
            break

        turned = new_gradient - gradient
        if (curvature := float(step @ turned)) > 1e-12:
            history.append((step, turned, curvature))
            scale = curvature / float(turned @ turned)
        idle = idle + 1 if cost - new_cost < tolerance else 0
        position, cost, gradient = position + step, new_cost, new_gradient
        if idle == 2:
            break
    return position
