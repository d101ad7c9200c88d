"""Training budgets. Each preset sets the same keys, and counts steps, so a seed repeats a run."""

from milemark.base.errors import SettingError

_NAMES = ("quick", "standard", "gpu")
_FLAT = "[ego, rays, conflicts]"
_VALUES: dict[str, tuple[object, object, object]] = {
    "rollout.episodes_per_track": (4, 8, 4),
    "train.network.kind": ("mlp", "mlp", "sets"),
    "train.network.inputs": (_FLAT, _FLAT, "[ego, partners, road, lights, rays, conflicts]"),
    "train.network.width": (128, 128, 256),
    "train.cloning.updates": (6000, 12_000, 30_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.ppo.steps": (1_000_000, 16_000_000, 500_000_000),
    "train.ppo.scenes": (128, 128, 2048),
    "train.ppo.replay_worlds": (512, 512, 8192),
    "train.ppo.batch_size": (2048, 2048, 32_768),
}


def preset_overrides(name: str, params: dict[str, object]) -> list[str]:
    if "traces" in params:
        raise SettingError("Presets are for driving. For traces, set train.cloning.updates.")
    if name not in _NAMES:
        raise SettingError(f"There is no preset {name!r}. The presets are {', '.join(_NAMES)}.")
    return [f"{key}={values[_NAMES.index(name)]}" for key, values in _VALUES.items()]
