"""Scenes as ASAM OpenSCENARIO, with an OpenDRIVE road. It needs the `openscenario` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.scene import Scene

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


class Exported(NamedTuple):
    files: list[Path]
    notes: list[str]  # on what the files lack


def _write(path: Path, root: "Element") -> None:
    ElementTree.indent(root)
    write_whole(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def export_scenario(scene: Scene, path: Path) -> Exported:
    """Write a scene to a new `.xosc` file, and its lanes, if it has any, to a `.xodr` beside it."""
    road_path = path.with_suffix(".xodr") if path.suffix.lower() == ".xosc" else None
    if road_path is None:
        raise MilemarkError(f"An OpenSCENARIO file's name ends in .xosc, and {path} does not.")
    if taken := [file for file in (path, road_path) if file.exists()]:
        raise MilemarkError(f"{taken[0]} exists already. Give another name, or remove it.")
    if not find_spec("scenariogeneration"):
        raise MilemarkError("OpenSCENARIO needs: pip install 'milemark[openscenario]'")
    from milemark.scenarios.export.carriageways import Carriageways
    from milemark.scenarios.export.opendrive import opendrive
    from milemark.scenarios.export.openscenario import openscenario

    roads, notes = Carriageways(scene), []
    documents = {path: openscenario(scene, roads, f"./{road_path.name}" if roads.all else None)}
    if roads.all:
        documents[road_path] = opendrive(scene, roads)
    else:
        notes.append("The scene has no lanes, so there is no OpenDRIVE road.")
    if len(scene.signals):
        notes.append(f"Its {len(scene.signals):,} traffic lights are not exported.")
    if scene.missions:
        notes.append("Agents with a mission keep their first speed until you give them a driver.")
    for file, root in documents.items():
        _write(file, root)
    return Exported(list(documents), notes)
