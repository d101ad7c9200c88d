"""Training budgets. Each preset sets the same keys, and counts steps, so a seed repeats a run."""

from collections.abc import Collection, Mapping
from typing import Any

PresetTable = Mapping[str, tuple[Any, ...]]  # by setting: its value in each of PRESETS

PRESETS = ("quick", "standard", "gpu")
_FLAT_INPUTS = ["ego", "rays", "conflicts"]
_ALL_INPUTS = ["ego", "partners", "road", "lights", "rays", "conflicts"]
DRIVING_PRESETS: PresetTable = {
    "rollout.episodes_per_track": (4, 8, 4),
    "train.network.kind": ("mlp", "mlp", "sets"),
    "train.network.inputs": (_FLAT_INPUTS, _FLAT_INPUTS, _ALL_INPUTS),
    "train.network.width": (128, 128, 256),
    "train.cloning.updates": (6000, 12_000, 30_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.ppo.steps": (1_000_000, 16_000_000, 500_000_000),
    "train.ppo.scenes": (128, 128, 2048),
    "train.ppo.replay_worlds": (512, 512, 8192),
    "train.ppo.batch_size": (2048, 2048, 32_768),
}
# A preset always sets these. It sets the others only if the user has not chosen them.
BUDGETS = ("rollout.episodes_per_track", "train.cloning.updates", "train.ppo.steps")


def preset_values(table: PresetTable, name: str) -> dict[str, Any]:
    return {setting: values[PRESETS.index(name)] for setting, values in table.items()}


def user_choices(
    table: PresetTable, current: Mapping[str, Any], set_by_user: Collection[str]
) -> list[str]:
    """List the settings that a preset must leave alone.

    They are those given with --set, and those that differ from the preset that the workspace is
    nearest to, which is how an edit of params.yaml shows.
    """

    def differences(preset: str) -> list[str]:
        values = preset_values(table, preset)
        return [name for name, value in values.items() if current.get(name, value) != value]

    edited = min(map(differences, PRESETS), key=len)
    chosen = {*edited, *set_by_user}
    return [name for name in table if name in chosen and name not in BUDGETS]
