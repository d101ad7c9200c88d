"""The stages' work on one tiny scene, done only to compile their kernels."""

from milemark.drivers.routes import LoggedRoutes
from milemark.features.building import Builders, Frame
from milemark.features.config import FeatureConfig
from milemark.geometry.log_contacts import log_contacts
from milemark.pipeline.cache.groups import group_keys
from milemark.pipeline.cache.identity import lane_shapes
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.scoring import evaluate
from milemark.pipeline.search import search
from milemark.scenarios.authoring.roads import Road
from milemark.scenarios.authoring.scenario import Scenario
from milemark.scene.lane_graph import infer_successors
from milemark.sim.precompile import compile_passes
from milemark.sim.spec import WorldSpec, default_agents


def rehearse() -> None:
    """Compile in the order in which the demo needs them. Its survey compiles the step meanwhile."""
    road = Road.straight(lanes=2, speed_limit=12)
    scenario = Scenario(road, seconds=9)
    scenario.ego(road.lane(0), at=10, speed=12, distance=60)
    for place in (20, 40, 60):
        scenario.add("car", road.lane(1), at=place, speed=9)
    scene, features = scenario.scene("rehearsal"), FeatureConfig()
    agents = default_agents(scene, 0)
    compile_passes(WorldSpec(scene, agents))
    infer_successors(scene.map)
    group_keys(scene)
    frame = Frame(scene, int(agents[0]), 0, features)
    Builders(features.features)(frame, LoggedRoutes(scene).of(frame.agent).at(frame.step))
    log_contacts(scene, scene.agents.valid[:, 0])
    lane_shapes(scene)
    evaluate([scene], "lattice", settings=EvaluateConfig(endurance_worlds=1))
    search([scene], "idm", rollouts=64)
