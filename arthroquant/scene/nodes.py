"""Making nodes, and keeping plain data in the scene."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import slicer

from arthroquant.errors import InputError

type Node = Any
"""A vtkMRMLNode."""

RECORD_CLASS = "vtkMRMLScriptedModuleNode"


def add_node(kind: str, name: str, *, hidden: bool = False, attributes: dict[str, str] | None = None) -> Node:
    # Selectors and the subject hierarchy judge a node as it is added, so it is described first.
    node = getattr(slicer, kind)()
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    node.SetHideFromEditors(hidden)
    for key, value in (attributes or {}).items():
        node.SetAttribute(key, value)
    return slicer.mrmlScene.AddNode(node)


def present(node: Node | None, role: str) -> Node:
    if node is None or node.GetScene() is None:
        raise InputError(f"Cannot find {role} in the scene.")
    return node


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block fails, the nodes that it added are removed."""
    before = {node.GetID() for node in slicer.mrmlScene.GetNodes()}
    try:
        yield
    except BaseException:
        for node in reversed(list(slicer.mrmlScene.GetNodes())):
            if node.GetID() not in before and node.GetScene() and not node.GetSingletonTag():
                slicer.mrmlScene.RemoveNode(node)
        raise


def hierarchy() -> Node:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)


def add_folder(name: str, beside: Node | None) -> int:
    """A folder of the subject hierarchy, in the study of `beside` if it has one."""
    tree = hierarchy()
    item = tree.GetItemByDataNode(beside) if beside else 0
    parent = item and (tree.GetItemAncestorAtLevel(item, "Study") or tree.GetItemParent(item))
    return int(tree.CreateFolderItem(parent or tree.GetSceneItemID(), name))


def file_under(folder: int, node: Node) -> None:
    tree = hierarchy()
    tree.SetItemParent(tree.GetItemByDataNode(node) or tree.CreateItem(folder, node), folder)


class Record:
    """Values as JSON, and references to other nodes, in a node that is saved with the scene."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @classmethod
    def of_module(cls, module: str) -> "Record":
        """The module's parameter node."""
        node = slicer.mrmlScene.GetSingletonNode(module, RECORD_CLASS)
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(module)
            node.SetName(module)
            node.SetAttribute("ModuleName", module)
            node = slicer.mrmlScene.AddNode(node)
        return cls(node)

    def value(self, key: str, default: Any = None) -> Any:
        return json.loads(self.node.GetParameter(key)) if self.node.HasParameter(key) else default

    def set_value(self, key: str, value: Any) -> None:
        self.node.SetParameter(key, json.dumps(value))

    def reference(self, role: str) -> Node | None:
        return self.node.GetNodeReference(_role(role))

    def set_reference(self, role: str, node: Node | None) -> None:
        self.node.SetNodeReferenceID(_role(role), node.GetID() if node else None)


def _role(name: str) -> str:
    # In a scene file, spaces, colons and semicolons separate references.
    return "".join(letter if letter.isalnum() else "_" for letter in name)
