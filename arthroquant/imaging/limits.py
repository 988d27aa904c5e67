"""The largest input we take."""

import math
from collections.abc import Sequence
from pathlib import Path

from arthroquant.errors import InputError

MOST_VOXELS = 2**29  # 1024 x 1024 x 512, several times the largest joint scan.
LONGEST_AXIS = 4096
FEWEST_SLICES = 3
MOST_VOXELS_PER_BYTE = 1100  # gzip packs at most 1032 bytes into one.
FIELD_OF_VIEW_MM = (2.0, 2000.0)
LARGEST_TABLE_BYTES = 50_000_000
MOST_CELLS = 5_000_000


def check_size(shape: Sequence[int], role: str) -> None:
    if math.prod(shape) > MOST_VOXELS or max(shape) > LONGEST_AXIS:
        raise InputError(
            f"Too large: {role} has {' x '.join(map(str, shape))} voxels. "
            f"The limit is {MOST_VOXELS:,} in all and {LONGEST_AXIS} along an axis."
        )


def check_stored(voxels: int, path: Path, role: str) -> None:
    """Refuse a file that is too short for what its header claims, before memory is set aside for that."""
    if voxels > max(MOST_VOXELS_PER_BYTE * path.stat().st_size, LONGEST_AXIS**2):
        raise InputError(f"Cannot read {role}: the header claims {voxels:,} voxels, but the file is cut short.")


def check_table_size(size_bytes: int, role: str) -> None:
    if size_bytes > LARGEST_TABLE_BYTES:
        raise InputError(f"Too large: {role} exceeds {LARGEST_TABLE_BYTES // 10**6} MB.")
