"""Meshes coloured by a measure."""

from pathlib import Path

import slicer

from arthroquant.scene.nodes import Node, add_node

COLOURS_ATTRIBUTE = "ArthroQuant.Colours"
SEQUENTIAL = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))
DIVERGING = ((178, 24, 43), (247, 247, 247), (33, 102, 172))


def load_surface(path: Path, name: str) -> Node:
    node, storage = add_node("vtkMRMLModelNode", name), slicer.vtkMRMLModelStorageNode()
    storage.SetFileName(str(path))
    if not storage.ReadData(node):
        raise OSError(f"Cannot read {path}.")
    node.StorableModified()
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetBackfaceCulling(False)
    return node


def own_colours(node: Node) -> Node | None:
    """The colour node that was made for this surface, unless the user has chosen another."""
    colours = node.GetDisplayNode().GetColorNode()
    return colours if colours and colours.GetAttribute(COLOURS_ATTRIBUTE) else None


def colour_by(node: Node, scalar: str, title: str, low: float, high: float) -> None:
    """Show one point array, with a legend. A range around zero gets red for loss and blue for gain."""
    display, stops = node.GetDisplayNode(), DIVERGING if low < 0 else SEQUENTIAL
    if (colours := own_colours(node)) is None:
        attributes = {COLOURS_ATTRIBUTE: "1"}
        colours = add_node("vtkMRMLProceduralColorNode", "Surface colours", hidden=True, attributes=attributes)
        colours.SetType(colours.User)
    ramp = colours.GetColorTransferFunction()
    ramp.RemoveAllPoints()
    for number, colour in enumerate(stops):
        ramp.AddRGBPoint(low + (high - low) * number / (len(stops) - 1), *(channel / 255 for channel in colour))
    display.SetActiveScalar(scalar, 0)
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(low, high)
    display.SetScalarVisibility(True)
    slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display).SetTitleText(title)
