import copy

import gymnasium
import numpy as np
import pytest
from benchmarks.device_checks import Cruiser
from benchmarks.towns import town
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.test import parallel_api_test, parallel_seed_test

from milemark import MilemarkError, SimConfig, Simulator, TrafficConfig, WorldSpec, generate_traffic
from milemark.envs import DrivingEnv, DrivingParallelEnv, DrivingVectorEnv
from support.logs import KERBS, car, scene

ROUTE = SimConfig(task="route")


@pytest.mark.filterwarnings("ignore:No agents present")  # scenes differ in their number
@pytest.mark.parametrize("kind", ["goal", "discrete", "route", "generated", "learned traffic"])
def test_the_libraries_own_checks_pass(demo_scenes, kind):
    scenes = demo_scenes
    if kind == "generated":
        scenes = [generate_traffic(town(seed), TrafficConfig(cars=8, seconds=9)) for seed in (1, 2)]
    options = {
        "config": SimConfig() if kind in ("goal", "discrete") else ROUTE,
        "discrete": kind == "discrete",
        "traffic": Cruiser(ROUTE) if kind == "learned traffic" else None,
    }
    env = gymnasium.make("milemark/Driving-v0", scenes=scenes, render_mode="rgb_array", **options)
    check_env(env.unwrapped)
    parallel_api_test(DrivingParallelEnv(scenes, **options), num_cycles=60)
    parallel_seed_test(lambda: DrivingParallelEnv(scenes, **options), num_cycles=5)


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


def test_a_step_limit_and_a_list_of_seeds_act_as_in_gymnasiums_own_vector(demo_scenes):
    options = {"scenes": demo_scenes[:4], "max_episode_steps": 5}
    ours = gymnasium.make_vec("milemark/Driving-v0", 3, **options)
    theirs = gymnasium.make_vec("milemark/Driving-v0", 3, "sync", **options)
    first = [env.reset(seed=[7, 1, 7])[0] for env in (ours, theirs)]
    np.testing.assert_equal(*first)
    assert len(set(ours.sim.track_ids)) == 2
    truncations = []
    for _ in range(12):
        results = [env.step(np.zeros((3, 2), np.float32))[:4] for env in (ours, theirs)]
        np.testing.assert_equal(*results)
        truncations.append(results[0][3].any())
    assert np.flatnonzero(truncations).tolist() == [4, 10]
    with pytest.raises(MilemarkError, match="2 seeds for 3 environments"):
        ours.reset(seed=[1, 2])


@pytest.mark.parametrize("config", [SimConfig(traffic="idm"), ROUTE], ids=["goal", "route"])
def test_each_episode_of_a_vector_environment_is_what_a_simulator_of_its_own_gives(
    demo_scenes, config
):
    env = gymnasium.make_vec("milemark/Driving-v0", 3, scenes=demo_scenes, config=config)
    obs, _ = env.reset(seed=0)
    env.action_space.seed(0)
    own, tracks = None, []
    for _ in range(150):
        if own is None:
            own = Simulator(env.sim.specs[1:2], config)
            tracks += own.track_ids
        for name, values in obs.items():
            np.testing.assert_array_equal(values[1], getattr(own.observe(), name)[0])
        actions = env.action_space.sample()
        obs, reward, terminated, truncated, info = env.step(actions)
        if not own.active.item():
            own = None
            continue
        result = own.step(actions[1:2])
        found = [reward[1], terminated[1], truncated[1], info["collision"][1], info["offroad"][1]]
        assert found == [*result[1:4], result.collision, result.offroad]
        terms = [info["reward_terms"][name][1] for name in config.reward_weights]
        assert terms == result.reward_terms[0].tolist()
    assert len({track.split("/")[0] for track in tracks}) > 3


def test_what_a_vector_environment_returns_is_not_written_again_and_a_mask_resets_some():
    env = DrivingVectorEnv([scene([car()])], 2)
    first, _ = env.reset()
    stepped = env.step(np.array([[1, 0], [1, 0]]))
    kept = copy.deepcopy(stepped)
    env.step(np.array([[1, 0], [1, 0]]))
    obs, _ = env.reset(options={"reset_mask": np.array([False, True])})
    np.testing.assert_equal(stepped, kept)
    assert first["ego"][:, 0] * 40 == pytest.approx([10, 10])
    assert obs["ego"][:, 0] * 40 == pytest.approx([12.4, 10])


def test_episodes_in_one_generated_world_differ():
    env = DrivingEnv([generate_traffic(town(1), driven=1)], ROUTE)
    starts = {env.reset(seed=seed)[0]["partners"].tobytes() for seed in (0, 1, 2, 0)}
    assert len(starts) == 3


def test_a_copy_of_an_environment_steps_by_itself():
    env = DrivingEnv([scene([car()])])
    env.reset()
    twin = copy.deepcopy(env)
    assert twin.step([1, 0])[0]["ego"][0] * 40 == pytest.approx(11.2)
    assert env.step([-1, 0])[0]["ego"][0] * 40 == pytest.approx(8.2)


def test_pettingzoo_drops_an_agent_when_it_is_done_and_gives_the_others_their_own_results():
    log = scene([car(), car(y=4, speed=5), car(8, speed=0)], edges=KERBS)
    env = DrivingParallelEnv([WorldSpec(log, [0, 1])])
    _, infos = env.reset()
    assert infos == {"vehicle_0": {"track": "s/1"}, "vehicle_1": {"track": "s/2"}}
    for _ in range(2):
        _, rewards, terminated, _, infos = env.step({"vehicle_0": [0, 0], "vehicle_1": [0, 0]})
    assert terminated == {"vehicle_0": True, "vehicle_1": False}
    assert infos["vehicle_0"]["collision"]
    assert infos["vehicle_0"]["reward_terms"]["contact"] == -1
    assert rewards["vehicle_0"] == pytest.approx(sum(infos["vehicle_0"]["reward_terms"].values()))
    obs, *_ = env.step({"vehicle_1": [1, 0]})
    assert list(obs) == env.agents == ["vehicle_1"]
    assert obs["vehicle_1"]["ego"][0] * 40 == pytest.approx(6.2)
    with pytest.raises(MilemarkError, match="no action for vehicle_1"):
        env.step({"vehicle_0": [0, 0]})


@pytest.mark.parametrize("kind", [DrivingEnv, DrivingParallelEnv])
def test_a_picture_has_the_driven_car_in_its_middle_and_north_up(kind):
    log = scene([car(), car(20, 5, speed=0)], edges=KERBS)
    env = kind([log], render_mode="rgb_array")
    env.reset()
    picture = env.render()

    def colour_at(east, north):
        scale = 512 / 70  # pixels a metre
        return picture[round(256 - north * scale), round(256 + east * scale)].tobytes().hex()

    assert (picture.shape, picture.dtype) == ((512, 512, 3), np.uint8)
    assert [colour_at(0, 0), colour_at(20, 5), colour_at(20, -3)] == ["1f6fd0", "8c959f", "fafbfc"]
    assert colour_at(-20, 10) < "a"  # the kerb is dark
    assert kind([log]).render() is None
    with pytest.raises(MilemarkError, match="rgb_array"):
        kind([log], render_mode="human")
