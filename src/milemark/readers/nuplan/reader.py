"""The reader of nuPlan logs. It holds one window in memory at a time."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers.assemble import assemble
from milemark.readers.boxes import with_objects_still
from milemark.readers.config import NuplanConfig
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.nuplan import database as tables
from milemark.readers.nuplan.city_map import CityMap, city_map
from milemark.readers.nuplan.files import MAP_FILE, drive_of, map_name
from milemark.readers.nuplan.windows import Clock, anchors, read_clock, window_frames
from milemark.readers.polylines import road_map
from milemark.readers.problems import BadInput, malformed, parsing
from milemark.readers.protocol import FileIndex, Reader
from milemark.readers.sqlite import ERRORS, read_only, table_names
from milemark.scene import TIME_STEP, Scene

_SQLITE = b"SQLite format 3\0"
_WHAT = "it is not a sound nuPlan log"


def _location(map_path: Path) -> str:
    return map_name(map_path).partition("/")[0]


def _newest_map(city: str, companions: tuple[Path, ...]) -> Path:
    versions = [path for path in companions if _location(path) == city]
    if not versions:
        detail = f"its map, {city}/<version>/{MAP_FILE}, is not among the sources"
        raise BadInput(Reason.MISSING_MAP, detail)
    return max(versions, key=lambda path: [*map(int, re.findall("[0-9]+", map_name(path)))])


class NuplanReader(Reader):
    name = "nuplan"
    suffixes = (".db",)

    def __init__(self, config: NuplanConfig) -> None:
        self._config = config

    def companions(self, path: Path, files: FileIndex) -> list[Path]:
        return files.named(MAP_FILE) if self.promises(path.name) else []

    def recognises(self, log: LogFile) -> bool:
        return log.stored_head.startswith(_SQLITE)

    def list_scenes(self, log: LogFile) -> Listing:
        with read_only(log.path, _WHAT) as database:
            if not {"lidar_pc", "lidar_box", "ego_pose"} <= table_names(database):
                raise BadInput(Reason.NOT_A_LOG, "an SQLite file without nuPlan's tables")
            cities = database.execute("select map_version || '' from log").fetchall()
            if len(cities) != 1:
                raise malformed(f"it holds {len(cities)} logs, and a nuPlan database holds one")
            clock = read_clock(database)
        map_path = _newest_map(str(cities[0][0]).removesuffix(".gpkg"), log.companions)
        spans = [Span(anchor, 1) for anchor in anchors(clock, self._config)]
        return Listing(self.name, spans, companions=(map_path,))

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        (map_path,) = listing.companions
        city = city_map(map_path)
        with read_only(log.path, _WHAT) as database:
            clock = read_clock(database)
            tables.index_lights(database)
            query = "select coalesce(logfile, hex(token)) || '' from log"
            drive = drive_of(database.execute(query).fetchone()[0])

            def read(span: Span) -> Scene:
                with parsing(_WHAT, *ERRORS):
                    scene = self._window(database, clock, city, span.offset)
                return replace(scene, recording=drive, location=_location(map_path))

            yield read

    def _window(
        self, database: sqlite3.Connection, clock: Clock, city: CityMap, anchor: int
    ) -> Scene:
        config = self._config
        frames, anchor_step = window_frames(clock.seconds, anchor, config)
        steps = tables.steps_of(frames, clock)
        tracks, is_fixed, notes = tables.read_tracks(database, steps, len(frames))
        path = tracks.position[: tracks.valid[0].sum(), :2]
        route = tables.read_route(database, clock.tokens[anchor])
        road = road_map(city.around(path[np.isfinite(path).all(axis=1)], config.map_margin, route))
        signals, light_notes = tables.read_lights(database, steps, len(frames), road)
        scene = assemble(
            scene_id=clock.tokens[anchor].hex(),
            format_name=self.name,
            dt=TIME_STEP,
            ego=0,
            tracks=tracks,
            road=road,
            signals=signals,
            has_heights=False,
        )
        last = anchor if config.is_anchored else int(frames.max())
        scene = replace(
            scene.with_notes(notes + light_notes),
            tags=tuple(sorted({tag for frame, tag in clock.tags if anchor <= frame <= last})),
            current_time_index=anchor_step if config.is_anchored else None,
        )
        return city.area.mark_off_map(with_objects_still(scene, is_fixed))
