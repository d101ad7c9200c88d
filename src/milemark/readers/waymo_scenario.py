"""Waymo Open Motion `Scenario` records. The numbers are the fields of Waymo's proto files."""

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.readers.assemble import RawTracks, assemble, light_table
from milemark.readers.problems import MAX_STATES, check_limit, malformed, parsing
from milemark.readers.wire import Column, Messages, as_double, as_float
from milemark.readers.wire_kernels import BYTES, FIXED32, FIXED64, VARINT
from milemark.scene import TIME_STEP, Link, MapKind, RoadMap, Scene, Signals

FORMAT = "waymo-scenario"
MPH = 0.44704  # m/s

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


def _time_step(times: Array) -> float:
    """The clock jitters by a few percent, and that still counts as the nominal step."""
    if len(times) < 2:
        return TIME_STEP
    if not np.isfinite(times).all() or np.abs(times).max() > 1e12:
        raise malformed("its timestamps are not finite times in seconds")
    gaps = np.diff(times)
    dt = float(np.median(gaps))
    if dt < 1e-3 or np.abs(gaps - dt).max() > dt / 2:
        raise malformed(f"its timestamps are {gaps.min():g} to {gaps.max():g} s apart, not even")
    return TIME_STEP if abs(dt - TIME_STEP) < 0.03 * TIME_STEP else round(dt, 4)


def _tracks(scenario: Messages, steps: int) -> RawTracks:
    tracks = scenario.repeated(2)
    check_limit(tracks.count * steps, MAX_STATES, "states")
    ids, kinds = tracks.scalars((1, VARINT), (2, VARINT)).astype(np.int32)
    lengths, valid, bits = tracks.table(3, *_STATE, only_if_last=True)
    for track in np.flatnonzero(lengths != steps)[:1]:
        raise malformed(f"track {ids[track]} has {lengths[track]} states for {steps} timestamps")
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


def _road(scenario: Messages) -> RoadMap:
    """Polylines come grouped by kind, and in the record's order within a kind."""
    features = scenario.repeated(8)
    ids = features.scalars((1, VARINT))[0]
    which, bodies = features.one_of(*FEATURES)
    order, kinds, subtypes, lengths, points = [], [], [], [], []
    for field, (kind, points_field, type_field) in FEATURES.items():
        body, chosen = bodies[field], np.flatnonzero(which == field)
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
    return assemble(
        scene_id=scene_id,
        format_name=FORMAT,
        dt=_time_step(times),
        ego=int(scenario.scalars((6, VARINT), default=-1).astype(np.int32)[0, 0]),
        tracks=_tracks(scenario, len(times)),
        road=_road(scenario),
        signals=_signals(scenario, len(times)),
        has_heights=True,
    )
