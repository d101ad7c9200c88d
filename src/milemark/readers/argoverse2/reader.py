"""The reader of Argoverse 2 scenarios, and their Parquet files of states."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason
from milemark.readers.argoverse2.files import map_for
from milemark.readers.argoverse2.road import read_map
from milemark.readers.assemble import RawTracks, assemble, no_lights, tracks_from_rows
from milemark.readers.boxes import with_ego_centred
from milemark.readers.config import AssumedSizes
from milemark.readers.kinds import agent_kinds, plain
from milemark.readers.listing import Listing, LogFile, Span
from milemark.readers.polylines import road_map
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import MAX_STATES, BadInput, check_limit, malformed, parsing
from milemark.readers.protocol import FileIndex, Reader
from milemark.scene import TIME_STEP, AgentKind, Scene

_EGO = "AV"
_SCORED = 2  # the object_category of a track to predict; the focal track's is 3
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_TEXT = ("track_id", "object_type", "scenario_id", "city")
_COLUMNS = pa.schema(
    [(name, pa.float64()) for name in _STATE]
    + [(name, pa.string()) for name in _TEXT]
    + [("timestep", pa.int64())]
)
_PREDICTION = pa.schema([("observed", pa.bool_()), ("object_category", pa.int64())])
_KINDS = {
    **dict.fromkeys(("vehicle", "bus"), AgentKind.VEHICLE),
    **dict.fromkeys(("cyclist", "motorcyclist"), AgentKind.CYCLIST),
    **dict.fromkeys(("riderless_bicycle", "static", "background"), AgentKind.OTHER),
    **dict.fromkeys(("construction", "unknown"), AgentKind.OTHER),
    "pedestrian": AgentKind.PEDESTRIAN,
}
_SIZES = {  # an object_type's field of AssumedSizes
    **{name: name for name in ("vehicle", "bus", "pedestrian", "cyclist")},
    **dict.fromkeys(("motorcyclist", "riderless_bicycle"), "cyclist"),
}


def _read_states(path: Path) -> pa.Table:
    with parsing("it is not an Argoverse 2 table", pa.ArrowException, OSError, KeyError):
        with pq.ParquetFile(path) as file:
            check_limit(file.metadata.num_rows, MAX_STATES, "states")
            optional = [field for field in _PREDICTION if field.name in file.schema_arrow.names]
            columns = pa.schema([*_COLUMNS, *optional])
            table = file.read(columns.names).select(columns.names).cast(columns)
        table.validate(full=True)
    if not len(table) or any(table[name].null_count for name in _COLUMNS.names[len(_STATE) :]):
        raise malformed("it has no rows, or a row without its id, type or step")
    return table


def _tracks(table: pa.Table, sizes: AssumedSizes) -> tuple[RawTracks, tuple[Note, ...]]:
    """An absent state has no row. The scene ends with the last row: early, in the test split."""
    ids, first, agent = np.unique(
        table["track_id"].to_pylist(), return_index=True, return_inverse=True
    )
    types = table["object_type"].take(first).to_pylist()
    kind, notes = agent_kinds(types, _KINDS, AgentKind.OTHER)
    size = np.array([getattr(sizes, _SIZES.get(plain(name), "other")) for name in types])
    x, y, *motion = (table[name].to_numpy() for name in _STATE)
    columns = np.column_stack([x, y, np.zeros_like(x), *motion, size[agent]])
    step = table["timestep"].to_numpy()
    steps = max(int(step.max()) + 1, 1)
    return tracks_from_rows(ids.tolist(), kind, steps, agent, step, columns), notes


def _with_prediction(scene: Scene, ids: list[str], table: pa.Table) -> Scene:
    """`observed` means history, and not validity. The focal track is the object of interest."""
    current = None
    if "observed" in table.column_names:
        current = max(table["timestep"].filter(table["observed"]).to_pylist(), default=None)
    category = {}
    if "object_category" in table.column_names:
        numbers = table["object_category"].fill_null(0).to_pylist()
        category = dict(zip(table["track_id"].to_pylist(), numbers, strict=True))
    scored = {agent: 0 for agent, name in enumerate(ids) if category.get(name, 0) >= _SCORED}
    focal = [name for name in ids if category.get(name, 0) > _SCORED]
    return with_prediction(scene, current, scored, focal)


class Argoverse2Reader(Reader):
    name = "argoverse2"

    def __init__(self, sizes: AssumedSizes) -> None:
        self._sizes = sizes

    def promises(self, file_name: str) -> bool:
        return bool(map_for(file_name))

    def name_key(self, file_name: str) -> str:
        return map_for(file_name)

    def companions(self, path: Path, files: FileIndex) -> list[Path]:
        """Return the map beside the log, or else the first of its name."""
        maps = files.named(map_for(path.name))
        return [other for other in maps if other.parent == path.parent] or maps[:1]

    def list_scenes(self, log: LogFile) -> Listing:
        name = map_for(log.path.name)
        if maps := tuple(path for path in log.companions if path.name == name):
            return Listing(self.name, [Span(0, log.path.stat().st_size)], companions=maps)
        with parsing("it is not valid Parquet", pa.ArrowException, OSError):
            if "track_id" not in pq.read_schema(log.path).names:
                raise BadInput(Reason.NOT_A_LOG, "a Parquet file without tracks")
        raise BadInput(Reason.MISSING_MAP, f"its map, {name}, is not among the sources")

    def read(self, log: LogFile) -> Scene:
        table = _read_states(log.path)
        tracks, notes = _tracks(table, self._sizes)
        lines, area, map_notes = read_map(self.list_scenes(log).companions[0])
        scene = assemble(
            scene_id=table["scenario_id"][0].as_py(),
            format_name=self.name,
            dt=TIME_STEP,
            ego=tracks.id.index(_EGO) if _EGO in tracks.id else None,
            tracks=tracks,
            road=road_map(lines),
            signals=no_lights(tracks.valid.shape[1]),
            has_heights=False,
        )
        scene = replace(scene, assumed_sizes=True, location=table["city"][0].as_py())
        scene = with_ego_centred(scene.with_notes(notes + map_notes))
        return area.mark_off_map(_with_prediction(scene, tracks.id, table))
