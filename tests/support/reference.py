"""A plain, slow simulator in float64 and Shapely, written from docs/simulator.md."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from shapely import LineString, Point, Polygon

from milemark.geometry import segments as columns
from milemark.scene import MapKind
from milemark.sim.memory.packing import ROAD_KINDS, SEGMENT_TOLERANCE
from milemark.sim.memory.tables import SEGMENT_LENGTH

TOUCH = 0.001  # metres within which float32 and float64 may disagree on a contact


def rotate(vector, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1]])


def clip(value):
    return np.clip(value, -1, 1)


def curvature_limit(speed):
    return min(0.3, 6 / max(speed**2, 1e-9))


@dataclass
class Body:
    agent: int
    xy: np.ndarray
    heading: float
    velocity: np.ndarray
    bottom: float
    length: float
    width: float
    vehicle: bool

    def box(self, margin=0.0):
        x, y = self.length / 2 + margin, self.width / 2 + margin
        return Polygon(
            [self.xy + rotate(c, self.heading) for c in ((x, y), (-x, y), (-x, -y), (x, -y))]
        )

    def local(self, vector):
        return rotate(vector, -self.heading)


def logged(scene, agent, step):
    agents = scene.agents
    position, (length, width, height) = (
        agents.position[agent, step].astype(float),
        agents.size[agent].tolist(),
    )
    bottom = position[2] - height / 2 if scene.has_heights else 0.0
    state = (float(agents.heading[agent, step]), agents.velocity[agent, step].astype(float))
    return Body(agent, position[:2], *state, bottom, length, width, agents.kind[agent] == 1)


def agents_hit(body, others, margin=0.0):
    near = (
        o
        for o in others
        if math.dist(o.xy, body.xy) < o.length + o.width + body.length + body.width
    )
    return [
        o.agent
        for o in near
        if abs(o.bottom - body.bottom) <= 2 and body.box(margin).intersects(o.box())
    ]


def edges_hit(scene, body, margin=0.0):
    hit, box = set(), body.box(margin)
    for index in np.flatnonzero(scene.map.kind == MapKind.ROAD_EDGE):
        points = scene.map.polyline(index).astype(float)
        if len(points) < 2 or not LineString(points[:, :2]).intersects(box):
            continue
        for pair in pairwise(points):
            line = LineString(pair)
            if line.length and line.intersects(box):
                height = (
                    line.interpolate(line.project(Point(body.xy))).z if scene.has_heights else 0
                )
                hit |= {int(index)} if abs(height - body.bottom) <= 2 else set()
    return hit


class Driven:
    def __init__(self, scene, agent):
        self.scene, self.body = scene, logged(scene, agent, 0)
        self.speed = self.body.local(self.body.velocity)[0]
        self.path = {t: logged(scene, agent, t) for t in np.flatnonzero(scene.agents.valid[agent])}
        self.marks = []
        for point in self.path.values():
            if not self.marks or math.dist(point.xy, self.marks[-1].xy) >= 3:
                self.marks.append(point)
        self.goal = self.path[max(self.path)].xy
        self.waits = self.distance() <= 2  # then it must be there when the scene ends
        self.active = self.present = True
        self.errors, self.first = [], {}

    def distance(self):
        return math.dist(self.goal, self.body.xy)

    def move(self, action):
        """In many small steps of the rear axle."""
        push, steer = clip(action)
        body, axle = self.body, np.array([0.3 * self.body.length, 0])
        curvature, rear = steer * curvature_limit(self.speed), body.xy - rotate(axle, body.heading)
        change = push * (4 if push > 0 else 6) * 0.1
        travel = (self.speed + change / 2) * 0.1 / 20
        for _ in range(20):
            rear = rear + rotate((travel, 0), body.heading + curvature * travel / 2)
            body.heading += curvature * travel
        self.speed += change
        body.xy = rear + rotate(axle, body.heading)
        body.velocity = rotate((self.speed, self.speed * curvature * axle[0]), body.heading)
        body.bottom = min(self.marks, key=lambda point: math.dist(point.xy, body.xy)).bottom


class World:
    """`doubtful` is set once something has come within TOUCH of a threshold."""

    def __init__(self, scene, agents, config):
        self.scene, self.config, self.tick, self.doubtful = scene, config, 0, False
        self.driven = {int(agent): Driven(scene, int(agent)) for agent in agents}
        self.segments = columns.map_segments(
            scene, ROAD_KINDS, max_length=SEGMENT_LENGTH, tolerance=SEGMENT_TOLERANCE
        ).astype(float)

    def others(self, me):
        replayed = [
            a for a in np.flatnonzero(self.scene.agents.valid[:, self.tick]) if a not in self.driven
        ]
        bodies = [d.body for d in self.driven.values() if d.present and d is not me]
        return bodies + [logged(self.scene, agent, self.tick) for agent in replayed]

    def _contacts(self, me):
        others = self.others(me)
        tight, loose = (
            (agents_hit(me.body, others, m), edges_hit(self.scene, me.body, m))
            for m in (-TOUCH, TOUCH)
        )
        self.doubtful |= tight != loose or abs(me.distance() - 2) < TOUCH
        return loose

    def step(self, actions):
        """Rows of reward, terminated, truncated, collision and off-road."""
        rows = {me: [0.0, False, False, False, False] for me in self.driven.values()}
        before = {me: me.distance() for me in rows if me.active}
        for _ in range(self.config.action_repeat):
            moving = {me: action for me, action in zip(rows, actions, strict=True) if me.active}
            self.tick += bool(moving)
            for me, action in moving.items():
                me.move(action)
            for me, (agents, edges) in [(me, self._contacts(me)) for me in moving]:
                self._settle(me, rows[me], agents, edges)
        for me, distance in before.items():
            bonus = -1 if any(rows[me][3:]) else "goal" in me.first
            rows[me][0] = bonus + 0.1 * (math.sqrt(distance) - math.sqrt(me.distance()))
        return np.array(list(rows.values()), float).reshape(-1, 5)

    def _settle(self, me, row, agents, edges):
        arrived = me.distance() <= 2 and (not me.waits or self.tick == self.scene.steps - 1)
        for name, found in (("collision", agents), ("offroad", edges), ("goal", arrived)):
            if found:
                me.first.setdefault(name, (self.tick, found))
        if self.tick in me.path:
            me.errors.append(math.dist(me.path[self.tick].xy, me.body.xy))
        row[3], row[4] = row[3] or bool(agents), row[4] or bool(edges)
        touching = row[3] or row[4]
        row[1] = arrived or (touching and self.config.on_contact != "ignore")
        row[2] = not row[1] and self.tick == self.scene.steps - 1
        if row[1] or row[2]:
            me.active, me.body.velocity = False, np.zeros(2)
            me.present = touching and not arrived and self.config.on_contact == "stop"

    def steer_at(self, me, point):
        """The curvature action whose arc takes the rear axle through a world point."""
        ahead, left = me.body.local(point - me.body.xy) + np.array([0.3 * me.body.length, 0])
        return clip(2 * left / (ahead**2 + left**2) / curvature_limit(me.speed))

    def accelerate_to_goal(self, me, seconds):
        needed = 2 * (me.distance() - me.speed * seconds) / seconds**2
        return clip(needed / (4 if needed > 0 else 6))

    def seconds_left(self):
        return (self.scene.steps - 1 - self.tick) * 0.1

    def pursuit(self, me):
        return max(
            self.accelerate_to_goal(me, max(self.seconds_left() - 0.5, 0.1)), 0
        ), self.steer_at(me, me.goal)

    def ego(self, me):
        body, distance, seconds = me.body, me.distance(), self.seconds_left()
        goal = [
            *body.local(me.goal - body.xy) / distance,
            math.log1p(distance) / 7,
            self.steer_at(me, me.goal),
        ]
        own = [me.speed / 40, body.length / 25, body.width / 5]
        return clip([*own, *goal, seconds / 20, self.accelerate_to_goal(me, seconds)])

    def partners(self, me):
        """Distance and features of all within the radius, nearest first."""
        body, radius, rows = me.body, self.config.radius, []
        for other in self.others(me):
            pose = [
                *body.local(other.xy - body.xy) / radius,
                *rotate((1, 0), other.heading - body.heading),
            ]
            rest = [
                *body.local(other.velocity) / 40,
                other.length / 25,
                other.width / 5,
                other.vehicle,
            ]
            rows.append((math.dist(other.xy, body.xy), clip([*pose, *rest])))
        return sorted((row for row in rows if row[0] <= radius), key=lambda row: row[0])

    def _lines(self):
        for segment in self.segments:
            middle, way = (
                segment[[columns.MID_X, columns.MID_Y]],
                segment[[columns.DIR_X, columns.DIR_Y]],
            )
            half = segment[columns.HALF_SPAN]
            yield segment, middle, way, LineString([middle - half * way, middle + half * way])

    def road(self, me):
        body, radius, rows = me.body, self.config.radius, []
        for segment, middle, way, line in self._lines():
            kinds = [segment[columns.KIND] == kind for kind in (MapKind.ROAD_EDGE, MapKind.LANE)]
            values = [
                *body.local(middle - body.xy) / (radius + 5),
                *body.local(way),
                line.length / 10,
                *kinds,
                segment[columns.LIMIT] / 40,
            ]
            rows.append((line.distance(Point(body.xy)), clip(values)))
        return sorted((row for row in rows if row[0] <= radius), key=lambda row: row[0])

    def rays(self, me):
        body, count, centre = me.body, self.config.rays, Point(me.body.xy)

        def on_level(xy, height):
            return abs(height - body.bottom) <= 2 + 0.15 * math.dist(xy, body.xy)

        walls = [
            (line, np.zeros(2))
            for segment, middle, _, line in self._lines()
            if segment[columns.KIND] == MapKind.ROAD_EDGE
            and on_level(middle, segment[columns.MID_Z])
        ]
        boxes = [(o.box(), o.velocity) for o in self.others(me) if on_level(o.xy, o.bottom)]
        values = np.zeros((count, 3))
        for ray in range(count):
            u = (2 * ray + 1) / count - 1
            way = rotate((1, 0), body.heading + math.pi * u * (0.2 + 0.8 * u * u))
            line = LineString([body.xy, body.xy + self.config.ray_range * way])
            own = line.intersection(body.box()).length
            for column, shapes in enumerate((walls, boxes)):
                hits = [
                    (centre.distance(line.intersection(s)), v)
                    for s, v in shapes
                    if line.intersects(s)
                ]
                if hits:
                    distance, velocity = min(hits, key=lambda hit: hit[0])
                    gap = max(distance - own, 0)
                    values[ray, column] = 4 / (4 + gap)
                    values[ray, 2] = column * clip((body.velocity - velocity) @ way / (4 + gap))
        return values

    def conflicts(self, me, steer):
        """`steer` is as observed: near the goal its rounding, times a long arc, is centimetres."""
        body, values = me.body, np.zeros((6, 3))
        others = sorted(self.others(me), key=lambda other: math.dist(other.xy, body.xy))
        near = [o for o in others if math.dist(o.xy, body.xy) <= self.config.radius]
        curvature = steer * curvature_limit(me.speed)
        for row, push in enumerate((-4, -2, -0.8, 0, 0.8, 2)):
            for seconds in (0.3, 0.6, 1, 1.4, 1.8, 2.3, 2.8, 3.4):
                moving = min(seconds, max(me.speed, 0) / -push) if push < 0 else seconds
                travel = me.speed * moving + push * moving**2 / 2
                turn = np.clip(curvature * travel, -1.5, 1.5)
                place = travel * np.array([1 - turn**2 / 6, turn / 2 - turn**3 / 24])
                swerves = np.array([-1.2, 0, 1.2]) * min(abs(travel) / 8, 1)
                for other in near[: self.config.max_partners]:
                    corners = [body.local(c - other.xy) for c in other.box().exterior.coords]
                    reach = np.max(corners, axis=0) + np.array([body.length, body.width]) / 2
                    dx, dy = body.local(other.xy + other.velocity * seconds - body.xy) - place
                    gaps = np.maximum((abs(dx) - reach[0]) / 2, abs(dy - swerves) - reach[1])
                    risks = np.clip(0.5 - 0.4 * gaps, 0, 1) / (1 + 0.4 * seconds)
                    values[row] = np.maximum(values[row], risks)
        return values
