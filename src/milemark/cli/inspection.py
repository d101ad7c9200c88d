"""`milemark inspect`: what is in some logs, as they are and before any rule."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from milemark.readers.logs import Problem, scan
from milemark.readers.sources import printable, source_files
from milemark.runner.funnel import table
from milemark.scene import AgentKind, MapKind, Scene
from milemark.settings.schema import current_settings

SHOWN = 20  # scenes and problems in the text; the JSON has them all


def _kinds(kinds: list[int], names: type[AgentKind] | type[MapKind]) -> dict[str, int]:
    return {names(kind).name.lower(): n for kind, n in sorted(Counter(kinds).items())}


def _facts(scene: Scene, file: str) -> dict[str, Any]:
    agents = scene.agents
    sum_x, sum_y, _ = (agents.position[agents.valid] + scene.origin).sum(axis=0).tolist()
    return {
        "id": scene.id,
        "file": file,
        "format": scene.format,
        "steps": scene.steps,
        "dt": scene.dt,
        "agents": len(agents),
        "valid": int(agents.valid.sum()),
        "sum_x": round(sum_x, 3),
        "sum_y": round(sum_y, 3),
        "ego": scene.ego,
        "kinds": _kinds(agents.kind.tolist(), AgentKind),
        "map": _kinds(scene.map.kind.tolist(), MapKind),
        "lane_links": len(scene.map.links),
        "location": scene.location,
        "tags": scene.tags,
        "assumed_sizes": scene.assumed_sizes,
        "lights": len(scene.signals),
        "faulty_tracks": {str(agents.id[fault.agent]): fault.detail for fault in scene.faults},
    }


def inspect_logs(sources: Sequence[Path]) -> dict[str, Any]:
    """Within a workspace, its readers and their settings are used."""
    files = list(dict.fromkeys(file.path for source in sources for file in source_files(source)))
    scenes, problems = [], []
    for path, item in scan(files, current_settings([]).cache):
        name = printable(str(path))
        if isinstance(item, Problem):
            fate = {"outcome": item.reason.outcome, "reason": item.reason, "detail": item.detail}
            problems.append({"file": name, "record": item.record} | fate)
        else:
            scenes.append(_facts(item, name))
    return {
        "files": len(files),
        "scenes": len(scenes),
        **{name: sum(scene[name] for scene in scenes) for name in ("agents", "valid")},
        "formats": Counter(scene["format"] for scene in scenes),
        "by_scene": scenes,
        "problems": sorted(problems, key=lambda problem: problem["outcome"] != "failed"),
    }


def _capped(lines: list[str], total: int) -> list[str]:
    return (
        ["", *lines] + [f"and {total - SHOWN:,} more; --json lists them all"] * (total > SHOWN)
        if total
        else []
    )


def describe(report: dict[str, Any]) -> list[str]:
    rows = [
        ["scene", "format", "steps", "agents", "vehicles", "valid states", "polylines", "lights"]
    ]
    for scene in report["by_scene"][:SHOWN]:
        vehicles, lines = scene["kinds"].get("vehicle", 0), sum(scene["map"].values())
        numbers = (
            scene["steps"],
            scene["agents"],
            vehicles,
            scene["valid"],
            lines,
            scene["lights"],
        )
        rows.append([scene["id"], scene["format"], *(f"{n:,}" for n in numbers)])
    problems = []
    for problem in report["problems"]:
        record = "" if problem["record"] is None else f", record {problem['record']}"
        problems.append(f"{problem['file']}{record}: {problem['reason']}: {problem['detail']}")
    for scene in report["by_scene"]:
        problems += [
            f"track {scene['id']}/{agent}: {why}" for agent, why in scene["faulty_tracks"].items()
        ]
    totals = ", ".join(f"{name}: {report[name]:,}" for name in ("files", "scenes", "agents"))
    return [
        f"{totals}, valid states: {report['valid']:,}",
        *_capped(table(rows, left=2), report["scenes"]),
        *_capped(problems[:SHOWN], len(problems)),
    ]
