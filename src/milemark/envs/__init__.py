"""The simulator behind the Gymnasium and PettingZoo interfaces. Importing it registers ENV_ID."""

from milemark.base.errors import MilemarkError

try:
    import gymnasium

    from milemark.envs.parallel import DrivingParallelEnv
    from milemark.envs.single import DrivingEnv
    from milemark.envs.vector import DrivingVectorEnv
except ModuleNotFoundError as error:
    raise MilemarkError(
        f'milemark.envs needs {error.name}. In Milemark\'s checkout, run: pip install ".[gym]"'
    ) from error

__all__ = ["ENV_ID", "DrivingEnv", "DrivingParallelEnv", "DrivingVectorEnv"]

ENV_ID = "milemark/Driving-v0"

gymnasium.register(
    ENV_ID,
    entry_point="milemark.envs:DrivingEnv",
    vector_entry_point="milemark.envs:DrivingVectorEnv",
)
