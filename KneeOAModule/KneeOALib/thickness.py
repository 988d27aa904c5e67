"""The thickness of cartilage, on the surface of its bone."""

from pathlib import Path

from arthroquant.scene.results import Result
from arthroquant.scene.surfaces import colour_by, load_surface

THICKEST_MM, MOST_CHANGE_MM = 4.0, 1.0  # The ends of the colour scales.


def put_thickness(result: Result, folder: Path) -> None:
    result.put("thickness", load_surface(folder / "thickness.vtk", result.title("thickness")))
    colour_surface(result)


def colour_surface(result: Result, *, change: bool = False) -> None:
    """Colour a measured knee by its thickness, or by the change since its baseline."""
    if change:
        colour_by(result["thickness"], "change_mm", "Change (mm)", -MOST_CHANGE_MM, MOST_CHANGE_MM)
    else:
        colour_by(result["thickness"], "thickness_mm", "Thickness (mm)", 0.0, THICKEST_MM)
