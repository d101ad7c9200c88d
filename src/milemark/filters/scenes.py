"""The rules that select scenes. They read the cache's index alone."""

import difflib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.hashing import rank_of
from milemark.filters.config import SceneChoice
from milemark.filters.verdict import Loss, Verdict, first_losses, survivors
from milemark.ledger.reasons import Reason

# The setting behind each reason.
SETTINGS = {
    Reason.NO_FUTURE: "filter.scenes.min_future_steps",
    Reason.TAG_NOT_CHOSEN: "filter.scenes.tags",
    Reason.LOCATION_NOT_CHOSEN: "filter.scenes.locations",
    Reason.ID_NOT_CHOSEN: "filter.scenes.ids",
    Reason.EGO_TOO_STILL: "filter.scenes.min_ego_displacement",
    Reason.LIGHTS_NOT_CHOSEN: "filter.scenes.lights",
}


def settings_behind(reasons: Iterable[Reason], choice: SceneChoice) -> list[str]:
    """Return the names of the settings that drop scenes for these reasons."""
    settings = []
    for reason in reasons:
        if reason is Reason.NOT_SAMPLED:
            settings += ["filter.scenes.share"] if choice.share < 1 else []
            settings += ["filter.scenes.count"] if choice.count else []
        elif reason in SETTINGS:
            settings.append(SETTINGS[reason])
    return settings


def _named(column: pa.ChunkedArray, names: tuple[str, ...], reason: Reason, what: str) -> Verdict:
    """Keep the scenes that have one of `names` in `column`, or all if there are no names."""
    keep = np.full(len(column), not names)
    if names:
        keep[:] = [
            not set(names).isdisjoint(v if isinstance(v, list) else [v]) for v in column.to_pylist()
        ]
    return Verdict(
        keep,
        reason,
        lambda i: f"it has the {what} {column[i].as_py()!r}, not one in {SETTINGS[reason]}",
    )


def _verdicts(index: pa.Table, choice: SceneChoice) -> Iterator[Verdict]:
    future = index["future_steps"].fill_null(choice.min_future_steps).to_numpy()
    yield Verdict(
        future >= choice.min_future_steps,
        Reason.NO_FUTURE,
        lambda i: (
            f"its log goes {future[i]} steps beyond its present and "
            f"filter.scenes.min_future_steps is {choice.min_future_steps}"
        ),
    )
    yield _named(index["tags"], choice.tags, Reason.TAG_NOT_CHOSEN, "tags")
    yield _named(index["location"], choice.locations, Reason.LOCATION_NOT_CHOSEN, "location")
    yield _named(index["id"], choice.ids, Reason.ID_NOT_CHOSEN, "id")
    moved = index["ego_displacement"].to_numpy()
    least = choice.min_ego_displacement
    yield Verdict(
        moved >= least,
        Reason.EGO_TOO_STILL,
        lambda i: (
            f"its ego ends {moved[i]:.2f} m from its start and filter.scenes.min_ego_displacement "
            f"is {least:g}"
        ),
    )
    lights = index["lights"].to_numpy()
    yield Verdict(
        (choice.lights == "any") | ((lights > 0) == (choice.lights == "with")),
        Reason.LIGHTS_NOT_CHOSEN,
        lambda i: f"it has {lights[i]} lights and filter.scenes.lights is '{choice.lights}'",
    )


def _sample(ids: list[str], candidates: Array, choice: SceneChoice) -> dict[int, Loss]:
    """Return a loss for each candidate beyond the chosen count or share.

    The lowest id hashes stay, so a larger sample holds every smaller one.
    """
    by_share = round(choice.share * len(candidates))
    room, setting = min((by_share, "share"), (choice.count or len(candidates), "count"))
    loss = Loss(Reason.NOT_SAMPLED, f"filter.scenes.{setting} is {getattr(choice, setting):g}")
    if room == len(candidates):
        return {}
    return dict.fromkeys(
        sorted(candidates.tolist(), key=lambda i: rank_of("select", ids[i]))[room:], loss
    )


def not_selected(index: pa.Table, choice: SceneChoice) -> dict[int, Loss]:
    """Return why scenes are not selected, by row of the index.

    The sources and the validation sources are sampled apart.
    """
    ids = index["id"].to_pylist()
    groups = index["group"]
    validation = index["validation"].to_numpy()
    leaks = pc.is_in(groups, groups.filter(index["validation"])).to_numpy() & ~validation
    overlap = Verdict(
        ~leaks,
        Reason.OVERLAPS_VALIDATION,
        lambda i: f"it is in group {groups[i]}, as a validation scene is",
    )
    losses = first_losses([*_verdicts(index, choice), overlap], np.ones(len(ids), bool))
    for side in (validation, ~validation):
        losses |= _sample(ids, np.flatnonzero(side & survivors(losses, len(ids))), choice)
    return losses


def unmatched_names(index: pa.Table, choice: SceneChoice) -> list[str]:
    """Return a sentence for each setting with names that no cached scene has."""
    notes = []
    columns = {
        "tags": pc.list_flatten(index["tags"]),
        "locations": index["location"],
        "ids": index["id"],
    }
    for setting, column in columns.items():
        names = getattr(choice, setting)
        known = set(column.unique().to_pylist()) if names else set()
        if missing := [name for name in names if name not in known]:
            more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
            near = "".join(
                f" Did you mean {name}?" for name in difflib.get_close_matches(missing[0], known, 1)
            )
            notes.append(
                f"No scene matches {', '.join(missing[:5])}{more} in filter.scenes.{setting}.{near}"
            )
    return notes
