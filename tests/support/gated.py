"""Reading a gated policy's own observation by name."""

from milemark.gated.layout import GROUPS
from milemark.gated.policy import unpacked


def gated_column(obs, group, name):
    """One column of a group in `obs.extra`, in its own unit."""
    columns = GROUPS[group].columns
    index = [column.name for column in columns].index(name)
    return unpacked(obs.extra)[group][..., index] * columns[index].scale
