"""`milemark render`: one cached scene as an animation or a still."""

import re
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.cli.scoring import subject_named
from milemark.scene import Scene
from milemark.settings.schema import current_settings
from milemark.store.outputs import checked_outputs
from milemark.store.scenes import SCENES_FOLDER, SceneStore
from milemark.store.workspace import Workspace
from milemark.viz.drawing import draw_scene


def _find(workspace: Workspace, item: str) -> tuple[Scene, list[int]]:
    """Load a scene by its id, or by a track's id together with that agent's index."""
    (folder,) = checked_outputs(workspace.root, f"cache/{SCENES_FOLDER}")
    store = SceneStore(folder)
    known = set(store.index["id"].to_pylist())
    parent, _, agent = item.rpartition("/")
    if item in known:
        return store.find([item])[0].load(), []
    if parent in known and agent in (scene := store.find([parent])[0].load()).agents.id:
        return scene, scene.agents.index_of([agent]).tolist()
    raise MilemarkError(
        f"The cache has no scene or track {item!r}. `milemark explain` tells of one that could "
        "not be read."
    )


def render(
    workspace: Workspace, item: str, policy: str | None, output: Path | None, step: int | None
) -> str:
    """Write the picture, and return what to tell the user."""
    from milemark.sim.casting import cast_worlds

    scene, agents = _find(workspace, item)
    if step is not None and not 0 <= step < scene.steps:
        raise MilemarkError(f"--step is {step}, but the scene's steps are 0 to {scene.steps - 1}.")
    if output and output.suffix.lower() != ".svg":
        raise MilemarkError(f"--output is {output}, but must end in .svg.")
    if policy:
        subject = subject_named(policy, current_settings([]), [])
        (world,) = cast_worlds([scene], [agents] if agents else None, subject.sim)
        if not len(world.agents):
            raise MilemarkError(f"Scene {scene.id} has no agent to drive. Leave out --policy.")
        _, caption, svg = subject.picture(world, step)
    else:
        shown = agents or [ego for ego in [scene.ego] if ego is not None]
        driven = [agent for agent in shown if scene.agents.valid[agent].any()]
        caption = "as logged"
        svg = draw_scene(scene, driven=driven, still=step)
    output = output or Path(re.sub(r"[^\w.-]", "_", item) + ".svg")
    output.write_text(svg, encoding="utf-8")
    return f"{output}: {caption}. Open it in a browser."
