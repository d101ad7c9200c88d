"""`milemark render`: one scene as an animation or a still."""

import re
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.scene import Scene
from milemark.scene.resample import resample
from milemark.store.outputs import checked_outputs
from milemark.store.scenes import SCENES_FOLDER, SceneStore
from milemark.store.workspace import Workspace
from milemark.viz.pictures import SUFFIXES, Picture


def cached_scene(workspace: Workspace, item: str) -> tuple[Scene, list[int]]:
    """Load a scene by its id, or by a track's id together with that agent's index."""
    (folder,) = checked_outputs(workspace.root, f"cache/{SCENES_FOLDER}")
    store = SceneStore(folder)
    ids = store.index["id"].to_pylist()
    parent, _, agent = item.rpartition("/")

    def load(name: str) -> Scene:  # `store.find` would have PyArrow import pandas
        return next(store.refs(store.index.slice(ids.index(name), 1))).load()

    if item in ids:
        return load(item), []
    if parent in ids and agent in (scene := load(parent)).agents.id:
        return scene, scene.agents.index_of([agent]).tolist()
    if item != item.strip():  # as when it was pasted
        return cached_scene(workspace, item.strip())
    raise MilemarkError(
        f"The cache has no scene or track {item!r}. `milemark explain` tells of one that could "
        "not be read."
    )


def source_scene(source: str, item: str) -> tuple[Scene, list[int]]:
    """Find a scene in a source by its id, or by a track's id together with that agent's index."""
    from milemark.readers.logs import read
    from milemark.settings.schema import current_settings

    parent, _, agent = item.rpartition("/")
    for scene in read(source, current_settings([]).cache):
        if scene.id == item:
            return scene, []
        if scene.id == parent and agent in scene.agents.id:
            return scene, scene.agents.index_of([agent]).tolist()
    if item != item.strip():
        return source_scene(source, item.strip())
    raise MilemarkError(f"{source} has no scene or track {item!r}.")


def _driven(scene: Scene, agents: list[int], policy: str, shield: bool | None) -> Picture:
    # These import PyTorch and Numba, which take several times as long as drawing a log.
    from milemark.cli.scoring import opened_subject
    from milemark.pipeline.pictures import driven_picture
    from milemark.settings.schema import current_settings
    from milemark.sim.agent_selection import world_specs

    with opened_subject(policy, current_settings([]), [], shield) as subject:
        subject.check_shield()
        (world,) = world_specs([scene], [agents] if agents else None, subject.sim)
        if not len(world.agents):
            raise MilemarkError(f"Scene {scene.id} has no agent to drive. Leave out --policy.")
        return driven_picture(subject, world)


def render(
    origin: Workspace | str,
    item: str,
    policy: str | None,
    shield: bool | None,
    output: Path | None,
    step: int | None,
) -> str:
    """Draw a scene of a workspace's cache or of a source, and return what to tell the user."""
    if shield is not None and not policy:
        raise MilemarkError("--shield and --no-shield are for a driver: give --policy too.")
    scene, agents = (
        source_scene(origin, item) if isinstance(origin, str) else cached_scene(origin, item)
    )
    scene = resample(scene)
    if step is not None and not 0 <= step < scene.steps:
        raise MilemarkError(f"--step is {step}, but the scene's steps are 0 to {scene.steps - 1}.")
    output = output or Path(re.sub(r"[^\w.-]", "_", item.strip()) + ".svg")
    suffix = output.suffix.lower()
    if suffix not in SUFFIXES:
        raise MilemarkError(f"--output is {output}, but must end in one of {', '.join(SUFFIXES)}.")
    if policy:
        picture = _driven(scene, agents, policy, shield)
    else:
        shown = agents or [ego for ego in [scene.ego] if ego is not None]
        shown = [agent for agent in shown if scene.agents.valid[agent].any()]
        picture = Picture(scene, scene, "as logged", shown)
    picture.write(output, step)
    return f"{output}: {picture.caption}." + " Open it in a browser." * (suffix == ".svg")
