"""Filter: find the controlled agents, pick the tracks fit to learn from, and assign splits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError
from milemark.base.tables import write_table
from milemark.filters.config import FilterConfig, SceneChoice
from milemark.filters.controlled import named_to_drive, named_without_clean_log, not_controlled
from milemark.filters.demonstrations import LONG_ENOUGH, RULES, measure_motion, unfit
from milemark.filters.extra_tracks import extra_tracks
from milemark.filters.scenes import not_selected, settings_behind, unmatched_names
from milemark.filters.splits import Split, assign_splits
from milemark.filters.tagging import track_tags
from milemark.filters.tags import TAGS
from milemark.filters.verdict import Loss, survivors
from milemark.ledger.accounting import Contents, Row, kept_rows, total_children
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import FieldStats, Validity, measure, merge
from milemark.pipeline.fingerprint import fingerprint
from milemark.pipeline.output import Output, batched
from milemark.pipeline.scene_memo import SceneMemo
from milemark.scene import MapKind, track_id
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import SELECTION, SELECTION_FILE, read_selection
from milemark.store.tags import TAGS_FILE, TRACK_TAGS, SceneTags

SCENES_PER_WORKER = 256
_JUDGED = pa.schema(list(SELECTION)[2:])  # all but the scene and its split


class _Judged(NamedTuple):
    """A scene's agents, by id, and what the rules said of them."""

    scene: str
    agents: list[str]
    losses: dict[int, Loss]
    controlled: list[str]
    extra: dict[int, str]  # the tracks that may be learned from though not controlled, described
    is_bare: bool  # it has lanes, and no agent
    validity: Validity
    tags: SceneTags
    named: list[str]


@dataclass
class Side:
    """What became of the scenes and tracks of the sources, or of the validation sources."""

    scenes: int = 0  # that are selected
    unused_maps: int = 0  # those of them that are bare maps, which the settings leave out
    scene_losses: Counter[Reason] = field(default_factory=Counter)
    track_losses: Counter[Reason] = field(default_factory=Counter)
    validity: Validity = field(default_factory=dict)


@dataclass
class Selection:
    """What the checks after filtering need to know."""

    teaching: int = 0  # demonstrations and bare maps on the training side
    evaluated: int = 0  # controlled agents and bare maps on the validation side
    sources: Side = field(default_factory=Side)
    validation: Side = field(default_factory=Side)

    def side(self, is_validation: bool) -> Side:
        return self.validation if is_validation else self.sources


def _judge(ref: SceneRef, config: FilterConfig) -> _Judged:
    scene = ref.load()
    losses = not_controlled(scene)
    controlled = survivors(losses, len(scene.agents))
    motion = measure_motion(scene.agents)
    validity = {"valid_steps": measure(motion.valid_steps)}
    validity |= {
        f"controlled.{name}": measure(a, controlled) for name, a in motion._asdict().items()
    }
    flawed = unfit(motion, controlled, config) | named_without_clean_log(scene, controlled)
    if scene.derived_from:  # a human who had seen the edit would have driven otherwise
        edited = Loss(Reason.NO_LOG, f"its log is of {scene.derived_from}, before the edit")
        flawed |= {agent: edited for agent in scene.chosen if controlled[agent]}
    for agent, (reason, detail) in flawed.items():
        losses[agent] = Loss(reason, f"{detail}; it is still controlled")
    extra: dict[int, str] = {}
    if config.also_learn_from:
        extra, touching = extra_tracks(scene, losses, config.also_learn_from)
        losses = {agent: loss for agent, loss in losses.items() if agent not in extra}
        losses |= touching | unfit(motion, ~survivors(extra, len(scene.agents)), config)
    tags = track_tags(scene)
    if config.track_tags:
        detail = "it has none of filter.track_tags"
        for agent in np.flatnonzero(survivors(losses, len(scene.agents))).tolist():
            if set(config.track_tags).isdisjoint(tags.get(agent, ())):
                still = "; it is still controlled" if controlled[agent] else ""
                losses[agent] = Loss(Reason.TAG_NOT_CHOSEN, detail + still)
    ids = scene.agents.id
    return _Judged(
        scene=scene.id,
        agents=ids.tolist(),
        losses=losses,
        controlled=ids[controlled].tolist(),
        extra=extra,
        is_bare=not len(ids) and MapKind.LANE in scene.map.kind,
        validity=validity,
        tags={str(ids[agent]): names for agent, names in tags.items() if names},
        named=ids[controlled & named_to_drive(scene)].tolist(),
    )


def _judge_all(refs: list[SceneRef], config: FilterConfig) -> list[_Judged]:
    return [_judge(ref, config) for ref in refs]


def _tag_rows(batch: list[_Judged]) -> pa.Table:
    rows = [
        {"scene": judged.scene, "agent": agent, "tags": tags}
        for judged in batch
        for agent, tags in judged.tags.items()
    ]
    return pa.Table.from_pylist(rows, TRACK_TAGS)


def _judged(
    scenes: SceneStore, index: pa.Table, config: FilterConfig, memo_folder: Path | None
) -> Iterator[list[_Judged]]:
    """Yield what the rules say of the scenes in `index`. Only those that are new are opened."""
    rules = {k: v for k, v in asdict(config).items() if k not in ("scenes", "validation_share")}
    code = memo_folder and fingerprint(Path(__file__), Path.cwd())
    judge, refs = partial(_judge_all, config=config), partial(scenes.refs, index)
    return SceneMemo(memo_folder, _Judged, [code, rules]).map(
        judge, refs, "filter", SCENES_PER_WORKER
    )


def _account_tracks(
    batches: Iterator[list[_Judged]], sides: list[Side], config: FilterConfig, out: Output
) -> pa.Table:
    """Write every track's ledger row. Returns each scene's controlled agents and demonstrations."""
    next_sides = iter(sides)
    tables = []
    tagged: Counter[str] = Counter()  # controlled tracks
    with pq.ParquetWriter(out.folder / TAGS_FILE, TRACK_TAGS, compression="zstd") as tag_writer:
        for batch in batches:
            rows = []
            for scene, agents, losses, controlled, extra, is_bare, validity, tags, named in batch:
                tagged.update(tag for agent in controlled for tag in tags.get(agent, ()))
                merge(out.validity, validity)
                side = next(next_sides)
                side.scenes += 1
                is_map = is_bare and "maps" in config.also_learn_from
                side.unused_maps += is_bare and not is_map
                side.track_losses.update(loss.reason for loss in losses.values())
                merge(side.validity, validity)
                for index, agent in enumerate(agents):
                    kept = extra.get(index, "controlled")
                    reason, detail = losses.get(index, (None, f"{kept}, and a demonstration"))
                    out.ledger.add(Row(Unit.TRACK, track_id(scene, agent), scene, reason, detail))
                chosen = [agent for index, agent in enumerate(agents) if index not in losses]
                rows.append(
                    {
                        "controlled": controlled,
                        "demonstrations": chosen,
                        "is_map": is_map,
                        "named": named,
                    }
                )
            tables.append(pa.Table.from_pylist(rows, _JUDGED))
            tag_writer.write_table(_tag_rows(batch))
    out.metrics |= {f"tags.{tag}": tagged[tag] for tag in TAGS}
    return pa.concat_tables(tables).combine_chunks()


def _choose_scenes(
    index: pa.Table, config: FilterConfig, selection: Selection, out: Output
) -> pa.Table:
    """Write the rows of the scenes that are not selected. Returns the index rows of the others."""
    out.notes += unmatched_names(index, config.scenes)
    losses = not_selected(index, config.scenes)
    out.ledger.extend(
        Row(Unit.SCENE, index["id"][i].as_py(), "", *losses[i]) for i in sorted(losses)
    )
    is_validation = index["validation"].to_pylist()
    for row, loss in losses.items():
        selection.side(is_validation[row]).scene_losses[loss.reason] += 1
    if len(losses) == len(index):
        settings = " or ".join(settings_behind(out.ledger.counts[Unit.SCENE].lost, config.scenes))
        raise out.nothing_left(Unit.SCENE, " ".join([*out.notes, f"Change {settings}."]))
    return index.filter(survivors(losses, len(index)))


def select(
    scenes_folder: Path,
    cache_ledger: Path,
    config: FilterConfig,
    out: Output,
    memo_folder: Path | None = None,
) -> Selection:
    """Write the selection and the tags. Each scene's verdicts are kept in `memo_folder`."""
    cached, scenes = kept_rows(cache_ledger, Unit.SCENE), SceneStore(scenes_folder)
    out.ledger.expect(Unit.SCENE, len(cached))
    selection = Selection()
    index = _choose_scenes(scenes.index, config, selection, out)
    out.ledger.expect(
        Unit.TRACK, total_children(cached.filter(pc.is_in(cached["id"], index["id"])))
    )
    sides = [selection.side(held) for held in index["validation"].to_pylist()]
    judged = _account_tracks(_judged(scenes, index, config, memo_folder), sides, config, out)
    controlled, chosen = (pc.list_value_length(column).to_numpy() for column in judged.columns[:2])
    is_map = judged["is_map"].to_numpy()

    ids, groups = index["id"].to_pylist(), index["group"].to_pylist()
    if pc.any(scenes.index["validation"]).as_py():
        splits = [
            Split.VALIDATION if held else Split.TRAIN for held in index["validation"].to_pylist()
        ]
    else:
        # Bare maps stand in where there is no log to score on, or none to learn from.
        useful = (counts if counts.any() else is_map for counts in (controlled, chosen))
        drivable, teachable = ({groups[i] for i in np.flatnonzero(counts)} for counts in useful)
        split_of = assign_splits(set(groups), drivable, teachable, config.validation_share)
        splits = [split_of[group] for group in groups]

    for scene, group, split, driven, fit, bare in zip(
        ids, groups, splits, controlled, chosen, is_map, strict=True
    ):
        side = "train and validation (not held out)" if split is Split.BOTH else split
        company = f", in the group of {group}" if group != scene else ""
        holds = "a bare map" if bare else f"{driven} controlled, {fit} demonstrations"
        detail = f"{side}{company}: {holds}"
        out.ledger.add(Row(Unit.SCENE, scene, "", None, detail, int(driven)))
        selection.teaching += int(fit + bare) * (split is not Split.VALIDATION)
        selection.evaluated += int(driven + bare) * (split is not Split.TRAIN)
    write_table(
        out.folder / SELECTION_FILE, pa.table([ids, splits, *judged.columns], schema=SELECTION)
    )
    out.metrics["controlled"] = int(controlled.sum())
    out.metrics["training_scenes"] = sum(split is not Split.VALIDATION for split in splits)
    return selection


def _scene_advice(side: Side, choice: SceneChoice) -> list[str]:
    """Name what took scenes away from one side."""
    lines = []
    if settings := settings_behind(side.scene_losses, choice):
        left = f"only {side.scenes:,}" if side.scenes else "none"
        total = side.scenes + side.scene_losses.total()
        lines.append(
            f"The filter selects {left} of {total:,} scenes. Change {' or '.join(settings)}."
        )
    if side.scene_losses[Reason.OVERLAPS_VALIDATION] or not (side.scenes or lines):
        lines.append(
            "A scene that is in a validation source, or shares a recording with one, is never "
            "trained on. Give other sources, or other validation sources."
        )
    return lines


def no_agent_advice(side: Side, choice: SceneChoice) -> str:
    """Say why one side has no controlled agent."""
    lines = _scene_advice(side, choice)
    if side.unused_maps:
        lines.append(
            "A map without a log needs the route task, and maps in filter.also_learn_from. "
            "--set sim.task=route gives both, unless you have set that list yourself."
        )
    if side.scenes > side.unused_maps:
        lines.append(
            "No agent in the selected scenes is controlled: that takes a vehicle that is there at "
            "the first step, ends over 2 m away and touches nothing. No setting changes that rule."
        )
    return "\n".join(lines)


def _no_demonstration_advice(side: Side, config: FilterConfig) -> str:
    """Name the settings that stand between one side and a demonstration."""
    lines = []
    controlled = side.validity.get("controlled.valid_steps", FieldStats())
    longest = controlled.high or side.validity.get("valid_steps", FieldStats()).high
    if side.track_losses[Reason.NO_LOG] == controlled.valid > 0:
        lines.append(
            "Authored scenarios have no log to clone. Give some logs or maps beside them, or score "
            "a driver on them with `milemark evaluate`."
        )
    elif longest and longest < config.min_steps:
        which = "controlled track" if controlled.high else "track"
        lines.append(
            f"The longest {which} has {LONG_ENOUGH.compare(longest, config)}. "
            f"Lower it with: milemark run --set filter.min_steps={longest:.0f}"
        )
    elif settings := [f"filter.{rule.setting}" for rule in RULES if side.track_losses[rule.reason]]:
        lines.append(f"Relax {' or '.join(settings)} with: milemark run --set {settings[0]}=VALUE")
    if side.track_losses[Reason.TAG_NOT_CHOSEN]:
        lines.append(
            f"No demonstration has one of filter.track_tags: {', '.join(config.track_tags)}."
        )
    if not controlled.valid:
        lines.append(no_agent_advice(side, config.scenes))
    else:
        lines += _scene_advice(side, config.scenes)
    return "\n".join(lines)


def require_both_sides(selection: Selection, config: FilterConfig, out: Output) -> None:
    """Fail now if there is nothing to learn from, or nothing to be scored on."""
    if not selection.teaching:
        advice = _no_demonstration_advice(selection.sources, config)
        if not out.ledger.counts[Unit.TRACK].kept:
            raise out.nothing_left(Unit.TRACK, advice)
        lines = [
            "filter kept no track to train on: every demonstration is in a validation scene.",
            *out.ledger.describe_losses(Unit.SCENE),
            *out.ledger.describe_losses(Unit.TRACK),
            advice,
        ]
        raise MilemarkError("\n".join(lines))
    if not selection.evaluated:
        lines = [
            "The validation sources hold no controlled agent that is selected: nothing to score.",
            no_agent_advice(selection.validation, config.scenes),
            "`milemark explain SCENE` gives each track's reason.",
        ]
        raise MilemarkError("\n".join(lines))


def reopen(folder: Path) -> Contents:
    scenes, tracks = [], []
    for batch in batched(read_selection(folder / SELECTION_FILE), 4096):
        scenes += [row.scene for row in batch]
        chosen = [track_id(row.scene, agent) for row in batch for agent in row.demonstrations]
        tracks.append(pa.array(chosen, pa.string()))
    return Contents({Unit.SCENE: scenes, Unit.TRACK: pa.chunked_array(tracks, pa.string())})
