"""Thickness as a surface for Slicer, and as a flat picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from arthroquant.imaging.volume import Array, apply_affine
from arthroquant.knee.morphometry.outline import filled
from arthroquant.knee.morphometry.plates import Articular

_COLOURS = np.array([[165, 0, 38], [244, 109, 67], [255, 255, 191], [116, 173, 209], [49, 54, 149]])
_ZOOM = 3
_LEGEND_PIXELS = 60


def write_surface(
    parts: Sequence[Articular], scalars: Mapping[str, Sequence[Array]], world_from_knee: Array, path: Path
) -> None:
    """The subchondral bone as VTK polydata in LPS, with one array per name. The first is the active one."""
    shown, quads, first = list(map(_shown, parts)), [], 0
    for part, cells in zip(parts, shown, strict=True):
        number = np.where(cells, first + cells.cumsum().reshape(cells.shape) - 1, -1)
        corners = np.stack([number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]], axis=-1)
        # Mirroring turns a face over, as does a chart that is seen from the other side.
        flipped = (np.linalg.det(world_from_knee) < 0) != (part is parts[1])
        quads.append(corners[corners.min(axis=-1) >= 0][:, :: -1 if flipped else 1])
        first += int(cells.sum())

    def floats(arrays: Sequence[Array]) -> Array:
        return np.concatenate([array[..., cells] for array, cells in zip(arrays, shown, strict=True)], axis=-1)

    faces = np.insert(np.concatenate(quads), 0, 4, axis=1)
    points_mm = apply_affine(world_from_knee, floats([part.surface.points_mm for part in parts])).T
    (active, active_values), *others = scalars.items()
    with path.open("wb") as file:

        def write(header: str, values: Array, kind: str = ">f4") -> None:
            file.write(header.encode() + b"\n" + values.astype(kind).tobytes() + b"\n")

        file.write(b"# vtk DataFile Version 4.2\nArthroQuant SPACE=LPS\nBINARY\nDATASET POLYDATA\n")
        write(f"POINTS {first} float", points_mm)
        write(f"POLYGONS {len(faces)} {faces.size}", faces, ">i4")
        write(f"POINT_DATA {first}\nSCALARS {active} float\nLOOKUP_TABLE default", floats(active_values))
        file.write(f"FIELD FieldData {len(others)}\n".encode())
        for name, values in others:
            write(f"{name} 1 {first} float", floats(values))


def flat_map(parts: Sequence[Articular], values_mm: Sequence[Array], limits_mm: tuple[float, float]) -> Image.Image:
    """The femur unrolled, beside the tibia: the front is at the top and lateral is left. Bare bone is black."""
    tiles = []
    for part, values in zip(parts, values_mm, strict=True):
        tile = _coloured(values, limits_mm)
        tile[part.thickness_mm == 0] = 0
        tile[~_shown(part)] = np.where(part.surface.area_mm2 > 0, 215, 255)[~_shown(part), None]
        tile, regions = (array.repeat(_ZOOM, 0).repeat(_ZOOM, 1) for array in (tile, part.regions))
        tile[ndimage.minimum_filter(regions, 2) != ndimage.maximum_filter(regions, 2)] = 70
        tiles.append(Image.fromarray(tile))
    sheet = Image.new("RGB", (tiles[0].width + tiles[1].width + _LEGEND_PIXELS, tiles[0].height), "white")
    sheet.paste(tiles[0])
    sheet.paste(tiles[1], (tiles[0].width, (tiles[0].height - tiles[1].height) // 2))
    left, top, height = sheet.width - _LEGEND_PIXELS, 20, 200
    ramp = np.linspace(*limits_mm, height)[::-1, None].repeat(12, 1)
    sheet.paste(Image.fromarray(_coloured(ramp, limits_mm)), (left, top))
    for share in np.linspace(0, 1, 5):
        text = f"{np.interp(share, (0, 1), limits_mm):g} mm"
        ImageDraw.Draw(sheet).text((left + 16, top + height * (1 - share)), text, "black", anchor="lm", font_size=12)
    return sheet


def _shown(part: Articular) -> Array:
    covered = part.thickness_mm > 0
    beyond_regions = filled(covered) & ~part.weight_bearing
    return np.asarray((covered | beyond_regions | (part.regions > 0)) & (part.surface.area_mm2 > 0))


def _coloured(values: Array, limits: tuple[float, float]) -> Array:
    stops = np.linspace(*limits, len(_COLOURS))
    return np.stack([np.interp(values, stops, channel) for channel in _COLOURS.T], axis=-1).astype(np.uint8)
