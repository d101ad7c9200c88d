from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch

from milemark import MilemarkError, SimConfig, Simulator, load_policy
from milemark.learn import batches
from milemark.learn.config import NetworkConfig
from milemark.learn.inputs import Mirror, flatten, input_fields
from milemark.learn.policy import Policy, save_policy
from milemark.store.episodes import Episodes, EpisodeStore, EpisodeWriter, encode_episodes
from support.logs import car, scene, street
from support.protos import write_records
from support.stages import GOAL, Pipeline


def both(columns):
    return columns["ego"], columns["action"]


def numbered_steps(folder, shards):
    """A store whose steps hold their own number."""
    writer, first = EpisodeWriter(folder, {}), 0
    for number, lengths in enumerate(shards):
        steps = np.arange(first, first := first + sum(lengths), dtype=np.float32)[:, None]
        ids = [f"{number}-{i}" for i in range(len(lengths))]
        writer.add(
            encode_episodes(Episodes(ids, np.array(lengths), {"ego": steps, "action": steps}))
        )
    writer.close()
    return EpisodeStore(folder)


@pytest.mark.parametrize("pool", [8, 1000])
@pytest.mark.parametrize("batch_size", [4, 100])
def test_a_pass_serves_every_step_once_whatever_the_batch_and_pool_size(
    tmp_path, monkeypatch, pool, batch_size
):
    monkeypatch.setattr(batches, "POOL_VALUES", pool)
    steps = batches.StepBatches(
        numbered_steps(tmp_path / "e", [[3, 4], [1], [5, 2, 6]]),
        ["ego", "action"],
        both,
        batch_size,
    )
    served = list(islice(steps.passes(torch.manual_seed(0)), len(steps)))
    assert sorted(torch.cat([batch.inputs for batch in served]).flatten().tolist()) == list(
        range(21)
    )
    assert torch.cat([batch.episode for batch in served]).bincount().tolist() == [3, 4, 1, 5, 2, 6]


def test_no_steps_is_an_error_and_not_a_hang(tmp_path):
    with pytest.raises(MilemarkError, match="no steps"):
        batches.StepBatches(numbered_steps(tmp_path / "e", []), ["ego"], both, 4)


def test_mirrored_inputs_are_those_of_the_mirrored_scene():
    def inputs(side):
        ego = car(heading=0.1 * side)
        ego.position[-1, 1] += 3 * side
        movers = [ego, car(12, 5 * side, heading=side, speed=4), car(-9, -7 * side, speed=0)]
        movers.append(car(15, 4 * side, speed=0))  # beside its course, so that swerves differ
        sim = Simulator([scene(movers, edges=[[(3, -9 * side), (9, -4 * side)]])], agents=[[0]])
        return flatten(fields, sim.reset()._asdict())

    fields = input_fields(["ego", "partners", "road", "lights", "rays", "conflicts"], True)
    assert not torch.allclose(inputs(1), inputs(-1), atol=0.01)
    torch.testing.assert_close(
        Mirror(fields, SimConfig())(inputs(1)), inputs(-1), atol=1e-5, rtol=0
    )


def test_a_policy_file_carries_its_settings(tmp_path):
    policy = Policy(
        SimConfig(rays=6, action_repeat=2),
        NetworkConfig(kind="mlp", inputs=("ego", "road", "rays"), width=8),
    )
    save_policy(policy, tmp_path / "p")
    loaded = load_policy(tmp_path / "p")
    obs = Simulator([scene([car()])], loaded.sim).reset()
    assert loaded.sim == policy.sim
    assert torch.equal(loaded(obs), policy(obs))
    with pytest.raises(MilemarkError, match=r"policy\.sim"):
        loaded(Simulator([scene([car()])]).reset())


@pytest.mark.parametrize(
    "content", [b"", b"not a policy", safetensors.torch.save({"w": torch.ones(1)})]
)
def test_another_file_is_refused_as_a_policy(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(MilemarkError, match="other"):
        load_policy(tmp_path / "other")


def test_training_improves_driving(tmp_path, demo_folder):
    def success(rate):
        settings = [GOAL, f"train.cloning.learning_rate={rate}", "train.cloning.updates=600"]
        settings.append("filter.validation_share=0.4")  # the default holds out a single scene
        run = Pipeline(tmp_path / str(rate), [demo_folder], settings=settings).run()
        return run.summaries["evaluate"].metrics["self_play.success"]

    assert success(1e-9) + 0.3 < success(0.003) > 0.85


def test_the_seed_decides_the_weights(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"), street("b"))
    runs = [
        Pipeline(tmp_path / str(i), [logs], settings=[f"seed={seed}"]).run("train")
        for i, seed in enumerate([1, 1, 2])
    ]
    first, same, other = ((run.outputs / "train/policy.safetensors").read_bytes() for run in runs)
    assert first == same != other
