"""Finding the observation groups that a policy is told to read, but cannot learn anything from."""

from collections.abc import Sequence

from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups
from milemark.store.episodes import EpisodeStore


def blank_groups(store: EpisodeStore, groups: Sequence[str]) -> list[str]:
    """Return the groups that are zero, or empty, in every stored step."""
    blank = list(groups)
    for number in range(len(store)):
        columns = store.shard(number, blank).columns
        blank = [group for group in blank if not columns[group].any()]
        if not blank:
            break
    return blank


def describe_blank(group: str, sim: SimConfig) -> str:
    declared = observation_groups(sim)[group]
    is_off = declared.slots == 0
    cause = (
        f"sim.{declared.switch} switches it off"
        if is_off
        else "it is zero in every training episode"
    )
    return f"train.network.inputs lists {group}, but {cause}. The policy ignores {group}."
