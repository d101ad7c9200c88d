"""Milemark: from driving logs to a trained, evaluated policy, with every sample accounted for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from milemark.base.errors import MilemarkError
    from milemark.drivers.features import SimulatedFeatures
    from milemark.drivers.lattice_config import LatticeConfig
    from milemark.drivers.planners import PlannerTraffic
    from milemark.features.config import FeatureConfig
    from milemark.features.dataset import FeatureDataset
    from milemark.learn.policy import load_policy
    from milemark.metrics.open_loop import evaluate_open_loop
    from milemark.pipeline.config import EvaluateConfig
    from milemark.pipeline.driver_spec import load_driver
    from milemark.pipeline.planner_file import load_planner, save_planner
    from milemark.pipeline.scoring import evaluate
    from milemark.pipeline.search import search
    from milemark.readers.custom import build_scene
    from milemark.readers.logs import read
    from milemark.readers.scene_files import write
    from milemark.runner.own_stage import Stage, run_as_stage
    from milemark.scenarios.authoring.curves import Curve
    from milemark.scenarios.authoring.futures import sample_futures
    from milemark.scenarios.authoring.roads import Road
    from milemark.scenarios.authoring.scenario import Scenario
    from milemark.scenarios.authoring.sweeps import Uniform, sweep
    from milemark.scenarios.config import TrafficConfig
    from milemark.scenarios.traffic import generate_traffic
    from milemark.scene import Scene
    from milemark.sim.config import SimConfig
    from milemark.sim.simulator import Simulator
    from milemark.sim.spec import WorldSpec

__version__ = "0.3.0"
__all__ = [
    "Curve",
    "EvaluateConfig",
    "FeatureConfig",
    "FeatureDataset",
    "LatticeConfig",
    "MilemarkError",
    "PlannerTraffic",
    "Road",
    "Scenario",
    "Scene",
    "SimConfig",
    "SimulatedFeatures",
    "Simulator",
    "Stage",
    "TrafficConfig",
    "Uniform",
    "WorldSpec",
    "build_scene",
    "evaluate",
    "evaluate_open_loop",
    "generate_traffic",
    "load_driver",
    "load_planner",
    "load_policy",
    "read",
    "run_as_stage",
    "sample_futures",
    "save_planner",
    "search",
    "sweep",
    "write",
]

# Imported on first use: Numba and PyTorch take seconds, and most commands need neither.
_HOMES = {
    "MilemarkError": "milemark.base.errors",
    "Scene": "milemark.scene",
    "SimConfig": "milemark.sim.config",
    "Simulator": "milemark.sim.simulator",
    "WorldSpec": "milemark.sim.spec",
    "TrafficConfig": "milemark.scenarios.config",
    "generate_traffic": "milemark.scenarios.traffic",
    "FeatureDataset": "milemark.features.dataset",
    "FeatureConfig": "milemark.features.config",
    "EvaluateConfig": "milemark.pipeline.config",
    "evaluate": "milemark.pipeline.scoring",
    "search": "milemark.pipeline.search",
    "build_scene": "milemark.readers.custom",
    "load_driver": "milemark.pipeline.driver_spec",
    "LatticeConfig": "milemark.drivers.lattice_config",
    "PlannerTraffic": "milemark.drivers.planners",
    "SimulatedFeatures": "milemark.drivers.features",
    "evaluate_open_loop": "milemark.metrics.open_loop",
    "load_planner": "milemark.pipeline.planner_file",
    "save_planner": "milemark.pipeline.planner_file",
    "Stage": "milemark.runner.own_stage",
    "run_as_stage": "milemark.runner.own_stage",
    "load_policy": "milemark.learn.policy",
    "read": "milemark.readers.logs",
    "write": "milemark.readers.scene_files",
    "Curve": "milemark.scenarios.authoring.curves",
    "Road": "milemark.scenarios.authoring.roads",
    "Scenario": "milemark.scenarios.authoring.scenario",
    "Uniform": "milemark.scenarios.authoring.sweeps",
    "sweep": "milemark.scenarios.authoring.sweeps",
    "sample_futures": "milemark.scenarios.authoring.futures",
}


def __getattr__(name: str) -> Any:
    if name in ("envs", "tf"):
        return import_module(f"milemark.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'milemark' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
