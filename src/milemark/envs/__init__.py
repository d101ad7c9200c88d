"""The simulator behind the Gymnasium and PettingZoo interfaces."""

from milemark.base.errors import MilemarkError

try:
    from milemark.envs.parallel import DrivingParallelEnv
    from milemark.envs.vector import DrivingEnv, DrivingVectorEnv
except ModuleNotFoundError as error:
    raise MilemarkError(
        f'milemark.envs needs {error.name}. In Milemark\'s checkout, run: pip install ".[gym]"'
    ) from error

__all__ = ["DrivingEnv", "DrivingParallelEnv", "DrivingVectorEnv"]
