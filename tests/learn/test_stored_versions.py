"""Released files open, older formats are migrated, and newer ones are refused."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
import safetensors.torch
import torch

from milemark import MilemarkError, SimConfig, Simulator, load_policy
from milemark.base.tables import read_table, versioned, write_table
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.checkpoints import TrainState, checkpoint_bytes, load_checkpoint
from milemark.learn.config import NetworkConfig, PpoConfig
from milemark.learn.policy import Policy, save_policy
from milemark.learn.ppo import Optimiser
from milemark.sim import dynamics, observation, steering
from milemark.sim.observe.table import obstacles
from milemark.store import episodes
from support.frozen import frozen_files

POLICY = "outputs/train/policy.safetensors"
ALL_GROUPS = ("ego", "partners", "road", "lights", "rays", "conflicts")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return frozen_files("driving", tmp_path_factory.mktemp("released"))


def metadata(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def edit_policy(path, edit):
    about = json.loads(metadata(path)["milemark"])
    edit(about)
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {"milemark": json.dumps(about)}))


def test_a_table_is_migrated_step_by_step_before_rows_and_columns_are_chosen(tmp_path):
    path = tmp_path / "t.parquet"
    write_table(path, pa.table([[1, 2, 3]], schema=versioned(1, metres=pa.int64())))
    migrations = {
        1: lambda table: table.rename_columns(["length"]),
        2: lambda table: table.append_column(
            "half", [[n / 2 for n in table["length"].to_pylist()]]
        ),
    }
    table = read_table(path, 3, migrations, columns=["half"], filters=[("length", ">", 1)])
    assert table.to_pydict() == {"half": [1.0, 1.5]}
    with pytest.raises(MilemarkError, match=r"version 1, and this Milemark reads version 3"):
        read_table(path, 3, {2: migrations[2]})


def test_a_newer_table_is_refused_by_its_version_even_if_its_columns_changed(tmp_path):
    write_table(tmp_path / "t", pa.table([[1]], schema=versioned(2, renamed=pa.int64())))
    with pytest.raises(MilemarkError, match="format version 2"):
        read_table(tmp_path / "t", 1, columns=["metres"])


def test_released_episodes_open_and_go_through_later_migrations(released, monkeypatch):
    folder = released / "outputs/rollout/episodes"
    counts = json.loads((released / "outputs/rollout/account.json").read_text())["counts"]
    (shard,) = episodes.EpisodeStore(folder).shards()
    assert len(shard.columns["action"]) == counts["step"]["kept"]
    assert "executed_action" not in shard.columns  # it was not recorded, and is not made up

    monkeypatch.setattr(episodes, "VERSION", 2)
    monkeypatch.setitem(episodes.MIGRATIONS, 1, lambda manifest: manifest | {"about": "new"})
    assert episodes.EpisodeStore(folder).about == "new"
    monkeypatch.setattr(episodes, "VERSION", 0)
    with pytest.raises(MilemarkError, match="format version 1"):
        episodes.EpisodeStore(folder)


def test_the_released_policy_drives_and_its_training_groups_are_unknown(released, demo_scenes):
    policy = load_policy(released / POLICY)
    stored = safetensors.torch.load_file(released / POLICY)
    assert all(torch.equal(stored[name], value) for name, value in policy.state_dict().items())
    assert policy(Simulator(demo_scenes[:1], policy.sim).reset()).abs().sum() > 0
    assert policy.training_groups is None


def test_the_released_trace_policy_opens(tmp_path):
    policy = load_policy(frozen_files("traces", tmp_path) / POLICY)
    assert policy.schema.action == "inlining_decision"


def test_a_version_1_policy_of_all_groups_has_the_present_observation(tmp_path):
    def as_version_1(about):
        del about["kind"], about["observation"]
        about["version"] = 1

    save_policy(
        Policy(SimConfig(radius=33.3), NetworkConfig(kind="mlp", inputs=ALL_GROUPS)), tmp_path / "p"
    )
    edit_policy(tmp_path / "p", as_version_1)
    assert load_policy(tmp_path / "p").config.inputs == ALL_GROUPS


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda about: about["observation"]["ego"].reverse(), "0 of ego was goal_acceleration"),
        (lambda about: about["observation"]["rays"].pop(), "was absent, and is now closing / 4"),
        (lambda about: about.update(version=99), "format version 99"),
    ],
)
def test_a_policy_of_another_observation_or_a_newer_version_is_refused(tmp_path, edit, complaint):
    save_policy(
        Policy(SimConfig(), NetworkConfig(kind="mlp", inputs=("ego", "rays"))), tmp_path / "p"
    )
    edit_policy(tmp_path / "p", edit)
    with pytest.raises(MilemarkError, match=complaint):
        load_policy(tmp_path / "p")


TABLE_POLICY = (
    SimConfig(task="route", manoeuvres=True),
    NetworkConfig(kind="table", inputs=("ego", "hazards", "manoeuvres")),
)


@pytest.mark.parametrize("group", ["hazards", "manoeuvres"])
def test_a_policy_whose_slots_were_in_another_order_is_refused(tmp_path, group):
    save_policy(Policy(*TABLE_POLICY), tmp_path / "p")
    edit_policy(tmp_path / "p", lambda about: about["slots"][group].reverse())
    with pytest.raises(MilemarkError, match=f"slot 0 of {group} was"):
        load_policy(tmp_path / "p")


@pytest.mark.parametrize(
    ("module", "name"), [(steering, "SETTLING"), (obstacles, "BOX_MARGIN"), (dynamics, "REAR_AXLE")]
)
def test_a_change_of_a_constant_behind_the_inputs_refuses_a_policy(
    tmp_path, monkeypatch, module, name
):
    save_policy(Policy(*TABLE_POLICY), tmp_path / "p")
    load_policy(tmp_path / "p")
    monkeypatch.setattr(module, name, getattr(module, name) * 2)
    with pytest.raises(MilemarkError, match=rf"\.{name} was"):
        load_policy(tmp_path / "p")


def test_a_change_of_scale_in_the_simulator_refuses_the_released_policy(released, monkeypatch):
    speed, *others = observation.GOAL_EGO
    monkeypatch.setattr(observation, "GOAL_EGO", (replace(speed, scale=30.0), *others))
    with pytest.raises(MilemarkError, match="ego was speed / 40, and is now speed / 30"):
        load_policy(released / POLICY)


def test_checkpoints_have_a_version_and_the_released_one_opens(released, tmp_path):
    (path,) = (released / ".milemark/checkpoints").iterdir()
    path = shutil.copyfile(path, tmp_path / "checkpoint")
    agent = ActorCritic(
        Policy(
            SimConfig(), NetworkConfig(kind="mlp", inputs=("ego", "rays", "conflicts"), width=16)
        ),
        PpoConfig(),
    )
    optimiser = Optimiser(agent, PpoConfig()).parts
    state = load_checkpoint(path, agent, optimiser)
    assert state.decisions == 684
    assert torch.equal(agent.log_std, safetensors.torch.load(path.read_bytes())["model.log_std"])

    path.write_bytes(checkpoint_bytes(state, agent, optimiser))
    assert metadata(path)["version"] == "2"
    assert load_checkpoint(path, agent, optimiser) == state

    path.write_bytes(safetensors.torch.save({}, {"version": "99"}))
    with pytest.raises(MilemarkError, match="format version 99"):
        load_checkpoint(path, agent, optimiser)
    path.write_bytes(b"")
    assert load_checkpoint(path, agent, optimiser) == TrainState()
