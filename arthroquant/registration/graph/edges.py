"""The edges of a graph: each is stored once, and inverted on demand."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from arthroquant.imaging.volume import Array


@dataclass(frozen=True, eq=False)
class Edges:
    count: int
    """How many scans there are."""
    pairs: Array
    """The scans that each edge joins, the lower number first; shape (edges, 2)."""
    second_from_first: Array
    """Between the scans' centred frames; shape (edges, 4, 4)."""

    def only(self, kept: Array) -> "Edges":
        return Edges(self.count, self.pairs[kept], self.second_from_first[kept])

    def numbers(self) -> sparse.csr_array:
        """For two scans, one more than the number of their edge. It is negative against the stored direction."""
        upper = self._upper(np.arange(1, len(self.pairs) + 1))
        return upper - upper.T

    def adjacency(self, weights: Array) -> sparse.csr_array:
        upper = self._upper(weights)
        return upper + upper.T

    def along(self, numbers: Array) -> Array:
        """The product of the edges with these entries of `numbers`: the end of a path from its start."""
        product = np.eye(4)
        for number in numbers:
            matrix = self.second_from_first[abs(number) - 1]
            product = matrix @ product if number > 0 else np.linalg.solve(matrix, product)
        return product

    def medians(self, values: Array) -> Array:
        """For each scan, the median of a value over its edges. NaN values are passed over."""
        known = np.isfinite(values)
        scans, values = self.pairs[known].ravel(), np.repeat(values[known], 2)
        groups = np.split(values[np.argsort(scans)], np.cumsum(np.bincount(scans, minlength=self.count))[:-1])
        return np.array([np.median(group) if len(group) else np.nan for group in groups])

    def _upper(self, values: Array) -> sparse.csr_array:
        return sparse.csr_array((values, tuple(self.pairs.T.astype(np.int32))), shape=(self.count, self.count))
