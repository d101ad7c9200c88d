"""Finding the observation groups that a policy is told to read, but cannot learn anything from."""

from collections.abc import Sequence

from milemark.sim.config import SimConfig
from milemark.store.episodes import EpisodeStore

# The settings that switch each group off, when they are 0 or false.
_SWITCHES = {
    "partners": ("max_partners",),
    "road": ("max_segments",),
    "lights": ("max_lights",),
    "rays": ("rays",),
    "conflicts": ("conflicts", "max_partners"),
}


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
    switches = [f"sim.{name}" for name in _SWITCHES.get(group, ()) if not getattr(sim, name)]
    cause = f"{switches[0]} switches it off" if switches else "it is zero in every training episode"
    return f"train.network.inputs lists {group}, but {cause}. The policy ignores {group}."
