"""The outputs of a run or of an evaluation, opened for the viewer and the report."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.metrics.rows import AGENTS_FILE, LOG_REPLAY, OUTCOMES, read_rows
from milemark.store.rollouts import ROLLOUTS_FILE, read_rollouts
from milemark.store.scenes import SceneStore
from milemark.viz.causes import zeroing_words
from milemark.viz.labels import MODES, OUTCOME_WORDS, SCORES_FILE
from milemark.viz.playback import playback

EXAM_FILE = "exam.json"  # beside the stages' folders, in an exam's output
_CONTACTS = ("collision", "offroad")
REPORT_REACH = 45.0  # metres around a failure that the report holds


def badness(rows: pa.Table) -> Array:
    """Return a number for each row that is higher for a worse drive.

    First come collisions at fault, then other contacts, other failures and successes. Within each,
    a lower score is worse.
    """
    outcome = rows["outcome"]
    is_contact = pc.is_in(outcome, pa.array(_CONTACTS)).to_numpy()
    at_fault = pc.and_(pc.equal(outcome, "collision"), rows["at_fault_collision"].fill_null(False))
    rank = (
        pc.not_equal(outcome, "success").to_numpy().astype(int) + is_contact + at_fault.to_numpy()
    )
    return 2.0 * rank + 1 - rows["score"].to_numpy()


def outcome_text(row: dict[str, Any]) -> str:
    """Return a drive's outcome for a list: what it hit, its fault, and why a success scores 0."""
    words = OUTCOME_WORDS[row["outcome"]] + (f" ({row['hit']})" if row["hit"] else "")
    if row["outcome"] == "collision" and row["at_fault_collision"] is not None:
        return f"{words}, {'at fault' if row['at_fault_collision'] else 'not at fault'}"
    if row["outcome"] == "success" and (why := zeroing_words(row)):
        return f"{words}, but scores 0 for {why}"
    return words


class Results:
    """A cache of scenes, and the folder that evaluate wrote for them, if there is one."""

    def __init__(self, scenes: Path, evaluation: Path | None) -> None:
        self._store = SceneStore(scenes)
        self._rollouts = evaluation / ROLLOUTS_FILE if evaluation else None
        self.scores: dict[str, Any] | None = None
        self.rows = OUTCOMES.empty_table()
        if evaluation:
            self.scores = json.loads((evaluation / SCORES_FILE).read_bytes())
            self.rows = read_rows(evaluation / AGENTS_FILE)

    def rows_where(self, **values: str) -> pa.Table:
        rows = self.rows
        for name, value in values.items():
            rows = rows.filter(pc.equal(rows[name], value))
        return rows

    def playback(self, scene_id: str, agent: str, mode: str, reach: float = np.inf) -> Any:
        """Return the player's data. Without an `agent`, it is of the scene's worst drive."""
        try:
            scene = self._store.find([scene_id])[0].load()
        except KeyError as error:
            raise MilemarkError(f"The cache has no scene {scene_id!r} to show.") from error
        rows = self.rows_where(scene=scene_id, mode=mode)
        if not agent and len(rows):
            own = rows.filter(pc.equal(rows["driver"], rows["driver"][0]))
            agent = own["track"][int(badness(own).argmax())].as_py().removeprefix(f"{scene_id}/")
        if agent and agent not in scene.agents.id:
            raise MilemarkError(f"The scene {scene_id!r} has no agent {agent!r}.")
        focus = int(scene.agents.index_of([agent])[0]) if agent else scene.main_agent()
        by_driver = {}
        if len(rows) and self._rollouts and self._rollouts.exists():  # 0.1.0 stored none
            stored = read_rollouts(self._rollouts, scene_id, mode)
            by_driver = {driver: rollouts for (driver, _), rollouts in stored.items()}
        return playback(scene, focus, by_driver, rows, reach)

    def failures(self, most: int) -> tuple[list[dict[str, Any]], int]:
        """Return the worst failures, as `Clips.sample` has them, and how many agents fail.

        An agent that fails in several modes is shown once, in log replay if it fails there.
        """
        assert self.scores
        rows = self.rows_where(driver=self.scores["driver"])
        rows = rows.filter(pc.not_equal(rows["outcome"], "success"))
        elsewhere = pc.not_equal(rows["mode"], LOG_REPLAY).to_numpy()
        rows = rows.take(np.lexsort((-badness(rows), elsewhere)))
        tracks = rows["track"].combine_chunks().dictionary_encode().indices.to_numpy()
        rows = rows.take(np.unique(tracks, return_index=True)[1])
        shown = []
        for row in rows.take(np.argsort(-badness(rows), kind="stable")[:most]).to_pylist():
            agent = row["track"].removeprefix(f"{row['scene']}/")
            data = self.playback(row["scene"], agent, row["mode"], REPORT_REACH)
            tags = ", ".join(row["tags"] or ()).replace("_", " ")
            labels = {"id": row["track"], "detail": tags, "title": MODES[row["mode"]]}
            shown.append(labels | {"outcome": outcome_text(row), "data": data})
        return shown, len(rows)
