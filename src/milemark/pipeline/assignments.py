"""Choosing the scenes and agents that an evaluation or a search drives, stored or in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from milemark.base.errors import MilemarkError
from milemark.base.hashing import rank_of
from milemark.filters.controlled import controlled_agents
from milemark.filters.splits import Split
from milemark.filters.tagging import track_tags
from milemark.ledger.accounting import LEDGER_FILE, Ledger, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.config import EvaluateConfig
from milemark.scene import TIME_STEP, MapKind, Scene, track_id
from milemark.scene.resample import resample
from milemark.store.scenes import SCENES_FOLDER, SceneRef, SceneStore
from milemark.store.selection import SELECTION_FILE, Selected, read_selection
from milemark.store.tags import TAGS_FILE, SceneTags, read_tags

Losses = dict[str, tuple[Reason, str]]  # why each scene is left out, by its id
TagsOf = Callable[[list[str]], Mapping[str, SceneTags]]  # from scene ids to their tracks' tags


class Assignment(NamedTuple):
    """What to drive in one scene."""

    scene: SceneRef | Scene
    agents: list[str] | None  # None for the ego
    tags: SceneTags
    is_map: bool  # it has lanes, and no agents
    endurance_worlds: int = 0
    first_world: int = 0  # the number of the first of those among its map's

    def load(self) -> Scene:
        return self.scene.load() if isinstance(self.scene, SceneRef) else self.scene


class Filtered(NamedTuple):
    """The outputs of the stages `cache` and `filter` that the scenes are chosen from."""

    scenes: Path
    selection: Path
    tags: Path
    ledger: Path

    @classmethod
    def at(cls, locate: Callable[[str], Path]) -> "Filtered":
        """Find them by a function that takes a path within `outputs`."""
        filtered = (locate(f"filter/{name}") for name in (SELECTION_FILE, TAGS_FILE, LEDGER_FILE))
        return cls(locate(f"cache/{SCENES_FOLDER}"), *filtered)


def _outside_slice(offered: list[Selected], tags_of: TagsOf, config: EvaluateConfig) -> Losses:
    """Return the scenes in which the slice has nobody who might be driven."""
    if not config.slice.settings():
        return {}
    tags = tags_of([row.scene for row in offered])
    losses = {}
    for row in offered:
        prefix = track_id(row.scene, "")
        named = [track.removeprefix(prefix) for track in config.tracks if track.startswith(prefix)]
        able = (named or tags[row.scene]) if config.agents == "ego" else row.controlled
        if config.tracks and not named:
            losses[row.scene] = (Reason.ID_NOT_CHOSEN, "it has none of evaluate.tracks")
        elif config.track_tags and all(
            config.slice.loss(prefix + agent, tags[row.scene].get(agent, ())) for agent in able
        ):
            detail = "no agent to drive has one of evaluate.track_tags"
            losses[row.scene] = (Reason.TAG_NOT_CHOSEN, detail)
    return losses


def _left_out(offered: list[Selected], tags_of: TagsOf, config: EvaluateConfig) -> Losses:
    """Apply the slice, and then take `max_scenes` by id hash, those with an agent first."""

    def rank(row: Selected) -> tuple[bool, float]:
        is_idle = not (row.controlled or row.is_map or config.agents == "ego")
        return is_idle, rank_of("evaluate", row.scene)

    losses = _outside_slice(offered, tags_of, config)
    ranked = sorted((row for row in offered if row.scene not in losses), key=rank)
    surplus = (Reason.NOT_SAMPLED, f"evaluate.max_scenes is {config.max_scenes:,}")
    return losses | {row.scene: surplus for row in ranked[config.max_scenes :]}


def _assign(
    scenes: Iterable[SceneRef | Scene],
    rows: list[Selected],
    tags_of: TagsOf,
    config: EvaluateConfig,
) -> list[Assignment]:
    by_id = {row.scene: row for row in rows}
    tags, jobs = tags_of(list(by_id)), []
    for scene in scenes:
        row = by_id[scene.id]
        agents = None if config.agents == "ego" and not row.is_map else row.controlled
        jobs.append(Assignment(scene, agents, tags[scene.id], row.is_map))
    return jobs


def stored_assignments(
    inputs: Filtered, config: EvaluateConfig, ledger: Ledger
) -> list[Assignment]:
    """Choose among the validation scenes. The ledger gets each scene, and expects their tracks."""

    def tags_of(ids: list[str]) -> dict[str, SceneTags]:
        return read_tags(inputs.tags, ids)

    children = dict(zip(*kept_rows(inputs.ledger, Unit.SCENE).to_pydict().values(), strict=True))
    ledger.expect(Unit.SCENE, len(children))
    ledger.expect(Unit.TRACK, 0)
    offered = [row for row in read_selection(inputs.selection) if row.split is not Split.TRAIN]
    losses, taken = _left_out(offered, tags_of, config), []
    for row in read_selection(inputs.selection):
        if row.split is Split.TRAIN:
            ledger.add(Row(Unit.SCENE, row.scene, "", Reason.TRAINING_SPLIT, "it is for training"))
        elif row.scene in losses:
            ledger.add(Row(Unit.SCENE, row.scene, "", *losses[row.scene]))
        else:
            agents = 1 if config.agents == "ego" and not row.is_map else children.get(row.scene, 0)
            detail = f"{agents} agents to drive" + " (not held out)" * (row.split is Split.BOTH)
            ledger.add(Row(Unit.SCENE, row.scene, "", None, detail, agents))
            ledger.expect(Unit.TRACK, agents)
            taken.append(row)
    refs = SceneStore(inputs.scenes).find([row.scene for row in taken])
    return _assign(refs, taken, tags_of, config)


def _selected(scene: Scene) -> Selected:
    controlled = scene.agents.id[controlled_agents(scene)].tolist()
    is_map = not len(scene.agents) and MapKind.LANE in scene.map.kind
    return Selected(scene.id, Split.VALIDATION, controlled, [], is_map, [])


def given_assignments(scenes: Iterable[Scene], config: EvaluateConfig) -> list[Assignment]:
    """Choose among scenes in memory. They come back at the simulator's step, in order of id."""
    given = [scene if scene.dt == TIME_STEP else resample(scene) for scene in scenes]
    for name, count in Counter(scene.id for scene in given).most_common(1):
        if count > 1:
            raise MilemarkError(f"{count} scenes have the id {name!r}. Give each its own.")
    by_id = {scene.id: scene for scene in given}

    def tags_of(ids: list[str]) -> dict[str, SceneTags]:
        return {
            own.id: {str(own.agents.id[agent]): tags for agent, tags in track_tags(own).items()}
            for own in map(by_id.__getitem__, ids)
        }

    offered = [_selected(by_id[name]) for name in sorted(by_id)]
    losses = _left_out(offered, tags_of, config)
    taken = [row for row in offered if row.scene not in losses]
    return _assign((by_id[row.scene] for row in taken), taken, tags_of, config)
