"""Driving one world for a picture of it."""

from milemark.drivers.rollouts import record_rollouts
from milemark.drivers.routes import LoggedRoutes
from milemark.geometry.bodies import moving_fields
from milemark.metrics.outcomes import outcomes_of
from milemark.pipeline.driver_spec import DriverSpec
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.viz.pictures import Picture
from milemark.viz.playback import route_shown


def driven_picture(subject: DriverSpec, world: WorldSpec) -> Picture:
    """Drive a world in self-play."""
    scene, agents = world.scene, world.agents.tolist()
    sim = Simulator([world], subject.needed_sim(), record=True)
    logs = None if sim.config.traffic == "replay" else [moving_fields(scene)]
    (rollouts,) = record_rollouts(sim, subject.driver(), faults_end=False, logs=logs)
    endings = dict(zip(agents, outcomes_of(sim), strict=True))
    failures = {agent: end for agent, end in endings.items() if end.outcome != "success"}
    told = [f"agent {scene.agents.id[agent]}: {end.describe()}" for agent, end in failures.items()]
    caption = "; ".join([f"{len(agents) - len(failures)} of {len(agents)} succeed", *told[:2]])
    routes = {}
    if subject.sim.task == "route":
        logged, driven = LoggedRoutes(scene), rollouts.episodes["route_distance"]
        for agent, metres in zip(agents, driven, strict=True):
            routes[agent] = route_shown(logged.of(agent), rollouts.start, metres)
    failed = {agent: end.step for agent, end in failures.items()}
    step = max(min(failed.values(), default=rollouts.world_end(0) // 2), rollouts.start)
    return Picture(scene, rollouts.played(scene, 0), caption, agents, failed, routes, step)
