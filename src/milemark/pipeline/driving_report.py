"""The report of a driver's evaluation, with what it was told and its worst failures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.output import Output
from milemark.pipeline.reporting import write_report
from milemark.viz.clips import BRAKING, FOUND, INCIDENTS, REPORT_CLIPS, TRAFFIC, Clips
from milemark.viz.results import Results

_INPUT_WORDS = {
    "ego": "its own speed and size",
    "route": "the route ahead",
    "hazards": "who is on, beside or about to cross its route",
    "stops": "the next light and stop sign",
    "route_risks": "how near some accelerations would bring it to others",
    "paths": "where others' present arcs cut its route, and who has priority",
    "ceilings": "how hard some safety rules would let it speed up",
    "manoeuvres": "what would happen for each lateral offset and acceleration",
    "conflicts": "how near some manoeuvres would bring it to others",
    "rays": "the distances to others and to road edges",
    "partners": "the nearest road users",
    "road": "the nearest road segments",
    "lights": "the nearest traffic lights",
    "ego_history": "its own past",
    "agents": "the nearest road users' pasts",
    "vector_map": "the nearest map segments",
    "signals": "the nearest traffic lights",
    "lanes": "the lane graph",
    "drivable_area": "the drivable area",
}


def write_driving_report(
    accounts: Mapping[str, Any],
    scores: Mapping[str, Any],
    scenes_folder: Path,
    subject: DriverSpec,
    config: EvaluateConfig,
    out: Output,
    search: Mapping[str, Any] | None = None,
) -> None:
    """Write the report into the folder in which `evaluate` has left its rows and rollouts."""
    failures, failing = Results(scenes_folder, out.folder).failures(config.report_failures)
    told = [_INPUT_WORDS.get(name, name.replace("_", " ")) for name in subject.inputs()]
    clips, most = Clips(out.folder), min(config.report_failures, REPORT_CLIPS)
    write_report(
        accounts,
        scores,
        out,
        told=told,
        failures=failures,
        failing=failing,
        search=search,
        found=clips.sample([FOUND], most),
        trials=clips.sample([BRAKING, INCIDENTS], most) + clips.sample([TRAFFIC], min(most, 1)),
    )
