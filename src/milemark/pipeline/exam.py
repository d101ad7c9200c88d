"""Sitting the standard exam: driving its cases, and counting those that could be passed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.progress import Progress
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import drive
from milemark.filters.config import SceneChoice
from milemark.metrics.outcomes import AgentOutcome, outcomes_of
from milemark.metrics.passable import Witness, ego_worlds, witnesses
from milemark.metrics.rows import AGENTS_FILE, SELF_PLAY, UNSHIELDED, read_rows
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.readers.scene_files import write
from milemark.scenarios.exam import FAMILIES, VERSION, Case, exam_cases
from milemark.scene import TIME_STEP, Scene
from milemark.sim.memory.bank import MapBank
from milemark.sim.simulator import Simulator
from milemark.viz.results import EXAM_FILE

CASES_FOLDER, PICTURES_FOLDER = "scenarios", "pictures"
NO_CERTIFICATION = (
    "These cases follow Euro NCAP, UN R157 and interPlan in outline only. "
    "This is no certification, and no rating by any of them."
)
CONDITIONS: dict[str, Any] = {
    "task": "route",
    "start_step": 0,
    "on_contact": "remove",
    "traffic": "replay",
    "occlusion": True,
}

Outcomes = Mapping[str, Sequence[AgentOutcome]]  # by driver, the subject first; then by case


def under_exam_conditions(subject: DriverSpec) -> DriverSpec:
    """Return a driver with the settings that authored cases are driven under."""
    is_bound = subject.weights() or subject.name == "pursuit"
    if is_bound and subject.sim.task != "route":
        raise MilemarkError(
            "The exam gives routes to follow, and this driver is for the goal task."
        )
    return subject._replace(sim=replace(subject.sim, **CONDITIONS))


def drive_cases(
    scenes: Sequence[Scene], subject: DriverSpec, bank: MapBank | None = None
) -> list[AgentOutcome]:
    """Return how the ego's drive ends in each authored scene."""
    driver, config = subject.driver(), subject.needed_sim()
    ended: dict[int, AgentOutcome] = {}
    for batch in world_batches(scenes):
        worlds = ego_worlds([scenes[index] for index in batch])
        sim = Simulator(worlds, config, record=subject.has_builders, bank=bank)
        drive(sim, driver)
        ended |= zip(batch, outcomes_of(sim), strict=True)
    return [ended[index] for index in range(len(scenes))]


def _drivers(subject: DriverSpec) -> dict[str, DriverSpec]:
    """The expert is left out: without a log it is `idm`."""
    baselines = {name: spec for name, spec in subject.baselines().items() if name != "expert"}
    return subject.versions() | baselines


def _driven(scenes: Sequence[Scene], subject: DriverSpec, bank: MapBank) -> Outcomes:
    drivers = _drivers(subject)
    progress, outcomes = Progress("exam", len(drivers), "drivers"), {}
    for name, spec in drivers.items():
        outcomes[name] = drive_cases(scenes, spec, bank)
        progress.advance(1)
    return outcomes


def _evaluated(scenes: Sequence[Scene], subject: DriverSpec, folder: Path) -> Outcomes:
    """Drive the cases as `evaluate --output` would, so that the viewer shows these very drives."""
    from milemark.pipeline.standalone import evaluate_logs

    write(scenes, folder / CASES_FOLDER)
    config = EvaluateConfig(max_scenes=len(scenes), endurance_worlds=0)
    sources = [folder / CASES_FOLDER]
    evaluate_logs(folder, sources, subject, CacheConfig(), SceneChoice(), config, with_report=True)
    rows = read_rows(folder / "evaluate" / AGENTS_FILE, filters=[("mode", "=", SELF_PLAY)])
    ended = {
        (row["driver"], row["scene"]): AgentOutcome(row["outcome"], row["step"], row["hit"])
        for row in rows.to_pylist()
    }
    return {name: [ended[name, scene.id] for scene in scenes] for name in _drivers(subject)}


def _result(case: Case, witness: Witness | None, ended: AgentOutcome) -> dict[str, Any]:
    return {
        "id": case.scene.id,
        "family": case.family,
        "parameters": case.parameters,
        "passable": witness is not None,
        "outcome": ended.outcome,
        "seconds": round(ended.step * TIME_STEP, 1),
        "hit": ended.hit,
    }


def _counts(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    counted = Counter(row["outcome"] for row in results if row["passable"])
    return {
        "cases": len(results),
        "passable": counted.total(),
        "passed": counted.pop("success", 0),
        "failures": dict(counted.most_common()),
        "passed_uncounted": sum(r["outcome"] == "success" and not r["passable"] for r in results),
    }


def _summary(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    families = dict.fromkeys(row["family"] for row in results)
    by_family = {name: _counts([r for r in results if r["family"] == name]) for name in families}
    return _counts(results) | {"families": by_family}


def sit_exam(
    subject: DriverSpec, families: Sequence[str] = (), folder: Path | None = None
) -> dict[str, Any]:
    """Return the exam's results, as `milemark exam --json` prints them.

    `folder` gets what `evaluate --output` writes, the cases as a source, and a picture a family.
    """
    subject, cases = under_exam_conditions(subject), exam_cases(families)
    scenes, bank = [case.scene for case in cases], MapBank(torch.device("cpu"))
    outcomes = _evaluated(scenes, subject, folder) if folder else _driven(scenes, subject, bank)
    proofs = witnesses(scenes, bank)
    results = {name: list(map(_result, cases, proofs, ended)) for name, ended in outcomes.items()}
    own, alone = results.pop(subject.label), results.pop(UNSHIELDED, None)
    report: dict[str, Any] = _summary(own) | {
        "driver": subject.label,
        UNSHIELDED: alone and _summary(alone),
        "baselines": {name: _summary(rows) for name, rows in results.items()},
        "exam_version": VERSION,
        "note": NO_CERTIFICATION,
        "results": own,
    }
    if folder:
        from milemark.viz.exam_pictures import draw_family

        write_json(folder / EXAM_FILE, report)
        (folder / PICTURES_FOLDER).mkdir()
        for name in report["families"]:
            rows = [row for row in own if row["family"] == name]
            path = folder / PICTURES_FOLDER / f"{name}.png"
            draw_family(path, f"{name}, driven by {subject.label}", FAMILIES[name].summary, rows)
    return report
