import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.test import parallel_api_test, parallel_seed_test

from milemark.envs import DrivingEnv, DrivingParallelEnv, DrivingVectorEnv
from support.logs import car, scene


@pytest.mark.parametrize("discrete", [False, True])
def test_the_libraries_own_checks_pass(demo_scenes, discrete):
    check_env(DrivingEnv(demo_scenes, discrete=discrete), skip_render_check=True)
    parallel_api_test(DrivingParallelEnv(demo_scenes[:1], discrete=discrete), num_cycles=60)
    parallel_seed_test(lambda: DrivingParallelEnv(demo_scenes, discrete=discrete), num_cycles=5)


def test_the_vector_environment_resets_on_the_step_after_an_episode_ends():
    env = RecordEpisodeStatistics(DrivingVectorEnv([scene([car(speed=9)])], 2))
    first, _ = env.reset(seed=0)
    steps = [env.step(np.array([[0, 0], [-0.5, 0]], np.float32)) for _ in range(11)]
    assert all(obs in env.observation_space for obs, *_ in steps)
    _, _, terminated, truncated, info = steps[9]
    assert (terminated.tolist(), truncated.tolist(), info["episode"]["l"].tolist()) == (
        [True, False],
        [False, True],
        [10, 10],
    )
    obs, reward, *_ = steps[10]
    assert np.array_equal(obs["ego"], first["ego"])
    assert not reward.any()
