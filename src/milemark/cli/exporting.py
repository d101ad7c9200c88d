"""`milemark export scenario`: finding the scene that an id names, and writing it."""

from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.cli.rendering import cached_scene, source_scene
from milemark.readers.logs import read
from milemark.scenarios.exam import FAMILIES, exam_cases
from milemark.scenarios.export import export_scenario
from milemark.scene import Scene
from milemark.settings.schema import current_settings
from milemark.store.workspace import Workspace


def _scene_named(item: str, source: str | None) -> Scene:
    if source:
        return source_scene(source, item)[0]
    if len(item) < 255 and Path(item).is_file():
        scenes = read(item, current_settings([]).cache)
        scene = next(scenes)
        if next(scenes, None):
            raise MilemarkError(f"{item} holds several scenes. Give an id, and --source {item}.")
        return scene
    if (family := item.strip().partition("-")[0]) in FAMILIES:
        for case in exam_cases([family]):
            if case.scene.id == item.strip():
                return case.scene
    if not (workspace := Workspace(Path.cwd())).exists():
        raise MilemarkError(
            f"{item!r} is neither a file nor a case of the exam, and this folder is no workspace. "
            "Say where the scene is with --source."
        )
    return cached_scene(workspace, item)[0]


def export_scene(item: str, source: str | None, output: Path | None) -> list[str]:
    """Write the files, and return what to tell the user."""
    if output is None:
        raise MilemarkError("Say `milemark export scenario ID -o FILE.xosc`.")
    files, notes = export_scenario(_scene_named(item, source), output)
    return [f"Wrote {' and '.join(map(str, files))}", *(f"Note: {note}" for note in notes)]
