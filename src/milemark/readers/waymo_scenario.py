"""Waymo Open Motion `Scenario` records. The numbers are the fields of Waymo's proto files."""

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.readers.assemble import RawTracks, assemble, light_table
from milemark.readers.clock import on_even_clock, time_step
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import MAX_STATES, check_limit, malformed, parsing
from milemark.readers.units import MPH
from milemark.readers.wire import (
    BYTES,
    FIXED32,
    FIXED64,
    VARINT,
    Column,
    Messages,
    as_double,
    as_float,
)
from milemark.scene import Link, MapKind, RoadMap, Scene, Signals

FORMAT = "waymo-scenario"

# MapFeature's oneof: field -> kind, the field of its points, the field of its type.
FEATURES: dict[int, tuple[MapKind, int, int | None]] = {
    3: (MapKind.LANE, 8, 2),
    4: (MapKind.ROAD_LINE, 2, 1),
    5: (MapKind.ROAD_EDGE, 2, 1),
    7: (MapKind.STOP_SIGN, 2, None),
    8: (MapKind.CROSSWALK, 1, None),
    9: (MapKind.SPEED_BUMP, 1, None),
    10: (MapKind.DRIVEWAY, 1, None),
}
_LANE = 3
_STOP_SIGN = 7
_ENTRY = -1  # a successor link, named from its far end
_POINT = ((1, FIXED64), (2, FIXED64), (3, FIXED64))
# x, y, z; length, width, height, heading, vx, vy; valid
_STATE = (*((n, FIXED64) for n in range(2, 5)), *((n, FIXED32) for n in range(5, 11)), (11, VARINT))


def is_scenario(record: Messages) -> bool:
    """Tell a Scenario from the other things that TFRecords hold: examples and event logs."""
    tags = record.has((1, FIXED64), (2, BYTES), (5, BYTES), (6, VARINT), (10, VARINT))
    unpacked_times_and_tracks = {(1, FIXED64), (2, BYTES)} <= tags
    own_fields = {(6, VARINT), (10, VARINT)} & tags or {(2, BYTES), (5, BYTES)} <= tags
    return unpacked_times_and_tracks or bool(own_fields)


def _tracks(scenario: Messages, timestamps: int) -> RawTracks:
    tracks = scenario.repeated(2)
    check_limit(tracks.count * timestamps, MAX_STATES, "states")
    ids, kinds = tracks.scalars((1, VARINT), (2, VARINT)).astype(np.int32)
    lengths, valid, bits = tracks.table(3, *_STATE, only_if_last=True)
    steps = int(lengths.max()) if lengths.any() else timestamps
    if (lengths != steps).any():
        track = lengths.argmin()
        raise malformed(f"track {ids[track]} has {lengths[track]} states for {steps} steps")
    floats = as_float(bits[3:9])
    return RawTracks(
        id=[str(number) for number in ids.tolist()],
        kind=kinds,
        valid=valid.reshape(tracks.count, steps),
        position=as_double(bits[:3]).T,
        size=floats[:3].T,
        heading=floats[3],
        velocity=floats[4:].T,
    )


def _links(lanes: Messages, ids: Array, is_lane: Array, index: Array) -> Array:
    """[K, 3], sorted. Links to lanes beyond the edge of the map are left out."""
    named = [lanes.numbers(9, VARINT), lanes.numbers(10, VARINT)]
    for field in (11, 12):
        beside = lanes.repeated(field)
        named.append(Column(beside.parent, beside.scalars((1, VARINT))[0]))
    relation = np.repeat(
        [_ENTRY, Link.SUCCESSOR, Link.LEFT, Link.RIGHT], [len(c.owner) for c in named]
    )
    owner, other_id = (np.concatenate(parts) for parts in zip(*named, strict=True))
    by_id = np.flatnonzero(is_lane)[np.argsort(ids[is_lane], kind="stable")]
    other = by_id.take(np.searchsorted(ids[by_id], other_id), mode="clip")
    ends = np.where(relation == _ENTRY, (other, owner), (owner, other))
    shape = (len(ids) + 1, len(ids) + 1, len(Link))
    codes = np.ravel_multi_index(
        (*index[ends], np.where(relation == _ENTRY, Link.SUCCESSOR, relation)), shape
    )
    return np.stack(np.unravel_index(np.unique(codes[ids[other] == other_id]), shape), axis=1)


def _sign_lanes(signs: Messages, ids: Array, is_lane: Array, index: Array) -> Array:
    """Return [N, 2]: each stop sign with each of its lanes that is in the map."""
    named = signs.numbers(1, VARINT)
    if not len(named.owner):
        return np.zeros((0, 2))
    lanes = dict(zip(ids[is_lane].tolist(), index[is_lane].tolist(), strict=True))
    pairs = zip(index[named.owner].tolist(), named.bits.tolist(), strict=True)
    return np.array(sorted({(sign, lanes[lane]) for sign, lane in pairs if lane in lanes}))


def _road(scenario: Messages) -> RoadMap:
    """Polylines come grouped by kind, and in the record's order within a kind."""
    features = scenario.repeated(8)
    ids = features.scalars((1, VARINT))[0]
    which, bodies = features.one_of(*FEATURES)
    order = []
    kinds = []
    subtypes = []
    lengths = []
    points = []
    for field, (kind, points_field, type_field) in FEATURES.items():
        body = bodies[field]
        chosen = np.flatnonzero(which == field)
        line = body.table(points_field, *_POINT)
        if kind is MapKind.STOP_SIGN:  # its one point may come in several pieces
            present = line.lengths > 0
            line = line._replace(
                lengths=present, bits=body.singular(points_field).scalars(*_POINT)[:, present]
            )
        order.append(chosen)
        kinds.append(np.full(len(chosen), kind))
        subtype = body.scalars((type_field, VARINT))[0] if type_field else np.zeros_like(ids)
        subtypes.append(subtype[chosen])
        lengths.append(line.lengths[chosen])
        points.append(line.bits)
    feature = np.concatenate(order)
    index = np.zeros(features.count, np.int64)
    index[feature] = np.arange(len(feature))
    return RoadMap(
        id=ids[feature],
        kind=np.concatenate(kinds),
        subtype=np.concatenate(subtypes),
        speed_limit=as_double(bodies[_LANE].scalars((1, FIXED64)))[0, feature] * MPH,
        start=starts(np.concatenate(lengths)),
        points=as_double(np.concatenate(points, axis=1)).T,
        links=_links(bodies[_LANE], ids, which == _LANE, index),
        on_route=np.zeros(len(feature), bool),
        sign_lanes=_sign_lanes(bodies[_STOP_SIGN], ids, which == _LANE, index),
    )


def _signals(scenario: Messages, steps: int) -> Signals:
    lights = scenario.repeated(7).repeated(1)
    lane, state = lights.scalars((1, VARINT), (2, VARINT))
    point = as_double(lights.singular(3).scalars(*_POINT)).T
    return light_table(lane, lights.parent, state, point, steps)


def decode(payload: bytes) -> Scene:
    scenario = Messages.root(payload)
    times = as_double(scenario.numbers(1, FIXED64).bits)
    if not len(times):
        raise malformed("it has no timestamps" if payload else "the record is empty")
    with parsing("its scenario_id is not UTF-8", UnicodeDecodeError):
        scene_id = scenario.strings(5).get(0, b"").decode()
    ego, current = scenario.scalars((6, VARINT), (10, VARINT), default=-1).astype(np.int32)[:, 0]
    tracks = _tracks(scenario, len(times))
    scene = assemble(
        scene_id=scene_id,
        format_name=FORMAT,
        dt=time_step(times),
        ego=int(ego),
        tracks=tracks,
        road=_road(scenario),
        signals=_signals(scenario, tracks.valid.shape[1]),
        has_heights=True,
    )
    to_predict = scenario.repeated(11).scalars((1, VARINT), (2, VARINT)).T.tolist()
    interesting = scenario.numbers(4, VARINT).bits.astype(np.int32).tolist()
    scene = with_prediction(scene, int(current), dict(to_predict), map(str, interesting))
    return on_even_clock(scene, times)
