"""Choosing the maps on which training generates traffic, and accounting for their lanes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from milemark.base.hashing import rank_of
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.output import Output, batched
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.lane_survey import Obstacle
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.store.maps import lane_id
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

MAPS_PER_TASK, MAPS_PER_WORKER = 32, 512
_WHY = {
    Obstacle.TOUCHES_EDGE: (
        Reason.LANE_TOUCHES_EDGE,
        "a small car on its centre line touches a road edge",
    ),
    Obstacle.ONCOMING: (
        Reason.LANE_TOO_NARROW,
        "an oncoming lane is too near for two small cars to pass",
    ),
    Obstacle.TOO_TIGHT: (Reason.LANE_TOO_TIGHT, "it bends more than a car can"),
}


class _Surveyed(NamedTuple):
    row: Row
    lanes: list[Row]


def _survey(ref: SceneRef) -> _Surveyed:
    traffic = TrafficMap(ref.load())
    survey = traffic.survey
    try:
        traffic.world(TrafficConfig(), seed=0, centre=0)
    except NoTraffic:
        detail = (
            f"{survey.drivable_metres:,.0f} of its {survey.metres:,.0f} m of lane can be driven"
        )
        return _Surveyed(Row(Unit.MAP, ref.id, "", Reason.NO_DRIVABLE_LANE, detail), [])
    lanes = []
    for lane in np.flatnonzero(survey.lengths).tolist():
        driven = "driven by small cars" if survey.narrow[lane] else "driven"
        reason, why = _WHY[survey.obstacles[lane]] if lane in survey.obstacles else (None, driven)
        detail = f"lane {traffic.scene.map.id[lane]}, {survey.lengths[lane]:.0f} m: {why}"
        lanes.append(Row(Unit.LANE, lane_id(ref.id, lane), ref.id, reason, detail))
    detail = (
        f"traffic is generated on {survey.drivable_metres:,.0f} of {survey.metres:,.0f} m of lane"
    )
    return _Surveyed(
        Row(Unit.MAP, ref.id, "", None, detail, int(np.count_nonzero(survey.lengths))), lanes
    )


def _survey_all(refs: list[SceneRef]) -> list[_Surveyed]:
    return [_survey(ref) for ref in refs]


def account_maps(
    scenes: SceneStore, selection: Path, given: int, most: int, out: Output
) -> dict[str, list[str]]:
    """Write a ledger row for each of `given` selected scenes' maps, and for each used map's lanes.

    Bare maps are taken first, and then others by id hash, up to `most`. Returns the driven lanes
    of each used map.
    """
    out.ledger.expect(Unit.MAP, given)
    out.ledger.expect(Unit.LANE, 0)
    offered = []
    for row in read_selection(selection):
        if row.split is Split.VALIDATION:
            out.ledger.add(Row(Unit.MAP, row.scene, "", Reason.HELD_OUT, "it is for validation"))
        elif row.named:  # hundreds of found failures would crowd out the logs' maps
            detail = "it is a scenario, which is practised as it is"
            out.ledger.add(Row(Unit.MAP, row.scene, "", Reason.NOT_SAMPLED, detail))
        else:
            offered.append((not row.is_map, rank_of("maps", row.scene), row.scene))
    ranked = [scene for *_, scene in sorted(offered)]
    for scene in ranked[most:]:
        out.ledger.add(
            Row(Unit.MAP, scene, "", Reason.NOT_SAMPLED, f"rollout.max_maps is {most:,}")
        )
    refs, used = scenes.find(sorted(ranked[:most])), {}
    with Executor(len(refs) // MAPS_PER_WORKER) as executor:
        for batch in executor.map(_survey_all, batched(refs, MAPS_PER_TASK)):
            for own, lanes in batch:
                out.ledger.add(own)
                out.ledger.expect(Unit.LANE, own.children)
                out.ledger.extend(lanes)
                if own.reason is None:
                    used[own.id] = [lane.id for lane in lanes if not lane.reason]
    return used
