"""A group that a driver does not read is not computed."""

import pytest

from milemark import SimConfig, Simulator, load_driver
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy, save_policy
from milemark.sim.backends.cpu import CpuBackend
from support.driving import assert_same

EVERYTHING = SimConfig(task="route", manoeuvres=True)
COSTLY = ("partners", "road", "lights", "rays", "conflicts", "hazards", "manoeuvres")


@pytest.fixture
def passes(monkeypatch):
    """The names of the passes that have been run."""
    names, run_pass = set(), CpuBackend.run_pass

    def noting(self, stage, *arguments):
        names.add(stage.cuda_launches.partition(":")[2])
        run_pass(self, stage, *arguments)

    monkeypatch.setattr(CpuBackend, "run_pass", noting)
    return names


def computed(driver, scenes, passes):
    """Take a step. Returns the groups that have slots, which must be as among all the others."""
    sims = Simulator(scenes, EVERYTHING), Simulator(scenes, driver.sim)
    actions = driver(sims[1].reset())
    whole = sims[0].step(actions).obs
    passes.clear()
    obs = sims[1].step(actions).obs
    names = [name for name in COSTLY if getattr(obs, name).numel()]
    assert_same(*([getattr(each, name) for name in ("ego", *names)] for each in (obs, whole)))
    return names


@pytest.mark.parametrize(
    ("group", "shield", "expected"),
    [
        ("rays", False, set()),
        ("hazards", False, {"hazard_launches"}),
        ("manoeuvres", False, {"table_launches"}),
        ("road", True, {"table_launches"}),
    ],
)
def test_a_policys_own_settings_compute_only_what_it_and_its_shield_read(
    tmp_path, demo_scenes, passes, group, shield, expected
):
    save_policy(
        Policy(EVERYTHING, NetworkConfig(kind="mlp", inputs=("ego", group))), tmp_path / "p"
    )
    driver = load_driver(tmp_path / "p", shield)
    assert computed(driver, demo_scenes[:2], passes) == [group, *["manoeuvres"] * shield]
    assert passes == expected


def test_lattice_needs_only_the_table(demo_scenes, passes):
    assert computed(load_driver("lattice"), demo_scenes[:2], passes) == ["manoeuvres"]
    assert passes == {"table_launches"}
