"""Two evaluations compared agent by agent, on the agents that both drove."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.filters.tags import TAGS
from milemark.metrics.endurance_rules import creeps, independent_units, is_lawless
from milemark.metrics.outcomes import VIOLATIONS
from milemark.metrics.record import Record, Trials, check_conditions
from milemark.metrics.resampling import (
    MIN_CHANGED_SCENES,
    Range,
    mean_intervals,
    means_of,
    scene_sums,
)
from milemark.metrics.rows import (
    LOG_REPLAY,
    OUTCOMES,
    SELF_PLAY,
    UNSHIELDED,
    figures_of,
    read_rows,
    scene_numbers,
    tag_flags,
)
from milemark.metrics.scores import MEANS, UNBOUNDED

VERSION = 1  # of a comparison as JSON
BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
HITS = ("braking.hits", "braking.hits_at_6")  # as shares of the pairs
INCIDENTS, STUCK = "endurance.incidents_per_100_km", "endurance.stuck"
UNLAWFUL = "endurance.violations_per_100_km"
LOWER_IS_BETTER = (
    "collision",
    "at_fault_collision",
    "offroad",
    "red_light",
    *VIOLATIONS,
    "log_artefact",
    "ade",
    "ade_successful",
    "arrival",
    "acceleration",
    *HITS,
    INCIDENTS,
    STUCK,
    UNLAWFUL,
)
# The drivers that an evaluation may hold beside its subject.
BASELINES = ("expert", "pursuit", "constant-velocity", "lattice", "idm", "blind", UNSHIELDED)


class Evaluation(NamedTuple):
    """One driver's rows, and what its evaluation recorded beside them."""

    label: str
    rows: pa.Table
    record: Record | None = None

    @classmethod
    def read(cls, path: Path, label: str = "", driver: str | None = None) -> "Evaluation":
        """Read the rows of `driver`, or by default of the one that was evaluated."""
        rows = read_rows(path)
        if not set(OUTCOMES.names) <= set(rows.column_names):
            raise MilemarkError(
                f"{path} holds no evaluation's rows. `evaluate --rows` writes them."
            )
        label, drivers = label or str(path), rows["driver"].unique().to_pylist()
        if not drivers:
            raise MilemarkError(f"{label} drove no logged agent, so there is nothing to compare.")
        # An evaluated baseline has the first rows.
        driver = driver or min(drivers, key=lambda name: name in BASELINES)
        if driver not in drivers:
            raise MilemarkError(f"{label} has the drivers {', '.join(drivers)}, and not {driver}.")
        return cls(label, rows.filter(pc.equal(rows["driver"], driver)), Record.read(path))

    @property
    def driver(self) -> str:
        return str(self.rows["driver"][0].as_py())

    def trials(self, driver: str = "") -> Trials:
        """Return this driver's results beyond its rows, or those of a baseline beside it."""
        return (self.record or Record()).trials.get(driver or self.driver, Trials())

    @property
    def task(self) -> str:
        return "route" if self.rows["goal"].null_count else "goal"

    def in_mode(self, mode: str) -> pa.Table:
        return self.rows.filter(pc.equal(self.rows["mode"], mode))


def differences(first: Array, second: Array, scenes: Array, names: tuple[str, ...]) -> Any:
    """Compare figures [agents, names], over the agents that have each on both sides.

    The interval comes from resampling scenes, which are sorted. The verdict is on the second.
    """
    change = second - first
    unknown = change * 0  # NaN where either is
    sums = scene_sums(np.hstack([change, first + unknown, second + unknown]), scenes)
    count, means = len(names), means_of(sums)
    unbounded = (*UNBOUNDED, INCIDENTS, UNLAWFUL)
    ranges: list[Range] = ["any" if name in unbounded else "change" for name in names]
    intervals = mean_intervals(sums[..., :count], ranges)
    changed = np.count_nonzero(sums[:, 0, :count], axis=0)
    table = {}
    for k, name in enumerate(names):
        low, high = intervals[k] or (0, 0)
        verdict = UNCLEAR
        if changed[k] >= MIN_CHANGED_SCENES and (low > 0 or high < 0):
            verdict = BETTER if (high < 0) == (name in LOWER_IS_BETTER) else WORSE
        table[name] = {
            "agents": int(sums[:, 1, k].sum()),
            "a": means[count + k],
            "b": means[2 * count + k],
            "difference": means[k],
            "interval": intervals[k],
            "verdict": verdict,
        }
    return table


def _paired(first: pa.Table, second: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the rows of the tracks that both have, in the same order, scene by scene."""
    first = first.filter(pc.is_in(first["track"], second["track"]))
    first = first.sort_by([("scene", "ascending"), ("track", "ascending")])
    return first, second.take(pc.index_in(first["track"], second["track"]))


def _most_changed(first: pa.Table, second: pa.Table, most: int) -> list[dict[str, Any]]:
    """Return the tracks whose success changed, and then those whose score did, by how much."""
    names = ("success", "score")
    change = np.abs(figures_of(second, names) - figures_of(first, names)) @ (2, 1)
    order = np.argsort(-change, kind="stable")[: min(most, np.count_nonzero(change))]
    a, b = (rows.take(order).select(["outcome", "step", "score"]) for rows in (first, second))
    tracks = first["track"].take(order).to_pylist()
    return [
        {"track": track, "a": before, "b": after}
        for track, before, after in zip(tracks, a.to_pylist(), b.to_pylist(), strict=True)
    ]


def _failures(rows: pa.Table) -> Array:
    """Return bool [rows, 2]: whether each drive is no success, and whether it is at fault."""
    return figures_of(rows, ("success", "at_fault_collision")) == (0, 1)


def _newly_failing(first: pa.Table, second: pa.Table) -> list[str]:
    is_new = (_failures(second) & ~_failures(first)).any(axis=1)
    return list(first["track"].filter(is_new).to_pylist())


def _braking(a: Trials, b: Trials) -> dict[str, Any]:
    tracks = sorted(a.braking.keys() & b.braking.keys())
    if not tracks:
        return {}
    first, second = (np.array([own.braking[track] for track in tracks], float) for own in (a, b))
    scenes = np.unique([track.rpartition("/")[0] for track in tracks], return_inverse=True)[1]
    order = np.argsort(scenes, kind="stable")
    return dict(differences(first[order], second[order], scenes[order], HITS))


def _endurance(a: Trials, b: Trials, idm: Trials) -> dict[str, Any]:
    """Compare on the worlds that both drove. One that creeps or is lawless is never the safer."""
    worlds = sorted(a.endurance.keys() & b.endurance.keys())
    if not worlds:
        return {}
    units = independent_units(worlds)
    order = np.argsort(units, kind="stable")
    idm_metres = sum(idm.endurance[world][1] for world in worlds if world in idm.endurance)
    sides, excluded = [], {}
    for side, own in (("a", a), ("b", b)):
        sums = np.array([own.endurance[world] for world in worlds])[order]
        cars, metres, incidents, stuck, violations = sums.T
        per_100_km = 1e5 / max(metres.mean(), 1)
        sides.append(
            np.column_stack([incidents * per_100_km, stuck / cars, violations * per_100_km])
        )
        if creeps((stuck / cars).mean(), metres.sum(), idm_metres):
            excluded[side] = "creeps"
        elif is_lawless(violations.sum(), metres.sum()):
            excluded[side] = "breaks the law"
    table = dict(differences(sides[0], sides[1], units[order], (INCIDENTS, STUCK, UNLAWFUL)))
    if excluded:
        verdict = UNCLEAR if len(excluded) == 2 else BETTER if "a" in excluded else WORSE
        table[INCIDENTS] |= {"verdict": verdict, "excluded": excluded}
    return table


def check_alike(a: Evaluation, b: Evaluation) -> None:
    """Refuse two evaluations that asked different things of their drivers."""
    if a.task != b.task:
        raise MilemarkError(
            f"{a.label} is of the {a.task} task and {b.label} of the {b.task} task (sim.task), so "
            "their successes mean different things."
        )
    if a.record and b.record:
        check_conditions(a.record.conditions, b.record.conditions, a.label, b.label)


def _size(rows: pa.Table) -> dict[str, int]:
    return {"scenes": len(rows["scene"].unique()), "agents": len(rows["track"].unique())}


def compare(a: Evaluation, b: Evaluation, most_changed: int = 10) -> dict[str, Any]:
    """Return B's figures less A's: by mode, in the trials, and in log replay by tag and track."""
    check_alike(a, b)
    names = MEANS[a.task]
    first, second = _paired(a.in_mode(LOG_REPLAY), b.in_mode(LOG_REPLAY))
    if not len(first):
        raise MilemarkError(f"{a.label} and {b.label} have no agent of any scene in common.")

    def compared(first: pa.Table, second: pa.Table) -> Any:
        sides = (figures_of(first, names), figures_of(second, names))
        return differences(*sides, scene_numbers(first), names)

    modes = [mode for mode in a.rows["mode"].unique().to_pylist() if len(b.in_mode(mode))]
    notes = [
        f"{own.label} is of an older release: it does not record its settings, and its scores "
        "may be defined otherwise."
        for own in (a, b)
        if own.record is None
    ]
    if a.record and b.record and a.record.slice != b.record.slice:
        modes = [mode for mode in modes if mode != SELF_PLAY]
        settings = " and ".join(sorted(a.record.slice | b.record.slice))
        notes.append(f"Self-play is left out: by {settings}, different agents drove together.")
    has_tag = tag_flags(first["tags"]) | tag_flags(second["tags"])  # older rows have none
    return {
        "version": VERSION,
        "task": a.task,
        **_size(first),
        **{
            side: {"name": own.label, "driver": own.driver, **_size(own.rows)}
            for side, own in (("a", a), ("b", b))
        },
        "modes": {mode: compared(*_paired(a.in_mode(mode), b.in_mode(mode))) for mode in modes},
        "tags": {
            tag: compared(first.filter(mask), second.filter(mask))
            for tag, mask in zip(TAGS, has_tag.T, strict=True)
            if mask.any()
        },
        "trials": _braking(a.trials(), b.trials())
        | _endurance(a.trials(), b.trials(), a.trials("idm")),
        "changed": _most_changed(first, second, most_changed),
        "newly_failing": _newly_failing(first, second),
        "notes": notes,
    }


def clearly_worse(comparison: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """Say in which of these figures of any mode, and in which trials, B is clearly worse."""
    found = [
        f"{mode}.{name} is {own['b']:.3f} against {own['a']:.3f}"
        for mode, figures in comparison["modes"].items()
        for name, own in figures.items()
        if name in names and own["verdict"] == WORSE
    ]
    for name, own in comparison["trials"].items():
        if own["verdict"] == WORSE:
            figures = f"{name} is {own['b']:.3f} against {own['a']:.3f}"
            why = own.get("excluded", {}).get("b")
            found.append(f"in endurance it {why}" if why else figures)
    return found


def regressions(comparison: dict[str, Any]) -> list[str]:
    """Say why B is a regression from A. The list is empty if it is none.

    A small suite makes no interval clear, so any track that newly fails in log replay counts too,
    unless B's success there is clearly better on the whole.
    """
    found = clearly_worse(comparison, ("success", "at_fault_collision", "score"))
    tracks = comparison["newly_failing"]
    if tracks and comparison["modes"][LOG_REPLAY]["success"]["verdict"] != BETTER:
        more = f" and {len(tracks) - 5:,} more" if len(tracks) > 5 else ""
        found.append(f"newly failing in log replay: {', '.join(tracks[:5])}{more}")
    return found
