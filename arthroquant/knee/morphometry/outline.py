"""The subchondral bone of each plate."""

import numpy as np
from scipy import ndimage

from arthroquant.imaging.volume import Array


def filled(covered: Array) -> Array:
    """The covered cells, with their holes and narrow bays."""
    return np.asarray(ndimage.binary_fill_holes(ndimage.binary_closing(covered, iterations=6) | covered))
