"""A plain, slow simulator in float64 and Shapely, written from docs/simulator.md.

It reads scenes, settings and actions, and nothing that the simulator packs or returns.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from shapely import LineString, MultiPoint, Point, Polygon

from milemark.scene import MapKind, SignalState

RED = (SignalState.STOP, SignalState.ARROW_STOP)
GREEN = (SignalState.GO, SignalState.ARROW_GO)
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
    move: np.ndarray = (0, 0)  # in the last tick
    swing: float = 0.0  # metres that turning shifted a corner in it

    def corners(self):
        x, y = self.length / 2, self.width / 2
        return self.xy + rotate(np.array([(x, -x, -x, x), (y, y, -y, -y)]), self.heading).T

    def box(self):
        return Polygon(self.corners())

    def coming_from(self, before):
        """This body with its last move. One that was absent, or has jumped, has none."""
        if before is None or math.dist(self.xy, before.xy) >= 10:
            return replace(self, move=np.zeros(2), swing=0.0)
        turn = abs(math.sin(self.heading - before.heading))
        radius = math.hypot(self.length, self.width) / 2
        return replace(self, move=self.xy - before.xy, swing=radius * turn)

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


def replayed(scene, agent, step):
    was_there = step > 0 and scene.agents.valid[agent, step - 1]
    before = logged(scene, agent, step - 1) if was_there else None
    return logged(scene, agent, step).coming_from(before)


def overlap(these, those):
    """The metres that would part the convex hulls of two sets of points; negative if apart."""
    differences = MultiPoint((these[:, None] - those).reshape(-1, 2)).convex_hull
    distance = differences.exterior.distance(Point(0, 0))
    return distance if differences.contains(Point(0, 0)) else -distance


def depth(body, corners, move, swing):
    """How far a body is past touching a shape that has moved so, now or on the way."""
    swept = np.vstack([corners, corners - (np.asarray(move) - body.move)])
    on_the_way = overlap(body.corners(), swept) - body.swing - swing
    return max(overlap(body.corners(), corners), on_the_way)


def agents_hit(body, others):
    """The depth of each other agent that is near, and on the same level."""
    return {
        other.agent: depth(body, other.corners(), other.move, other.swing)
        for other in others
        if math.dist(other.xy, body.xy) < (other.length + body.length) / 2 + 8
        and abs(other.bottom - body.bottom) <= 2
    }


def pieces(scene, kinds, longest, tolerance=0.0):
    """Each line's index and the ends [2, 3] of its pieces, simplified and then cut evenly."""
    for index in np.flatnonzero(np.isin(scene.map.kind, kinds)).tolist():
        points = scene.map.polyline(index).astype(float) * (1, 1, scene.has_heights)
        if tolerance and len(points) > 2:
            points = np.array(
                LineString(points).simplify(tolerance, preserve_topology=False).coords
            )
        for start, end in pairwise(points):
            count = math.ceil(math.dist(start[:2], end[:2]) / longest)
            for ends in pairwise(np.linspace(start, end, count + 1)):
                yield index, np.array(ends)


def edge_pieces(scene):
    return list(pieces(scene, [MapKind.ROAD_EDGE], longest=2))


def edges_hit(edges, body):
    """The depth of each road edge that is near, and on the same level."""
    depths, reach = {}, math.hypot(body.length, body.width) / 2 + math.hypot(*body.move) + 2
    for index, ends in edges:
        if math.dist(ends[0, :2], body.xy) < reach:
            line = LineString(ends)
            if abs(line.interpolate(line.project(Point(body.xy))).z - body.bottom) <= 2:
                found = depth(body, ends[:, :2], (0, 0), 0)
                depths[index] = max(found, depths.get(index, found))
    return depths


def touched(depths):
    return [name for name, found in depths.items() if found > 0]


class Follower:
    """A logged vehicle that IDM holds back along its own path."""

    def __init__(self, scene, agent):
        ticks = np.flatnonzero(scene.agents.valid[agent])
        states = [logged(scene, agent, tick) for tick in ticks]
        self.first, self.last, self.logged = ticks[0], ticks[-1], states[0]
        rows = np.array([[*s.xy, s.bottom, s.heading] for s in states])
        rows[:, 3] = np.unwrap(rows[:, 3])
        every = np.arange(self.first, self.last + 1)
        self.path = np.column_stack([np.interp(every, ticks, values) for values in rows.T])
        self.arcs = np.concatenate([[0], np.hypot(*np.diff(self.path[:, :2], axis=0).T).cumsum()])
        self.paces = np.diff(self.arcs) / 0.1
        self.arc, self.speed, self.was_held = 0.0, self.paces[0], False
        self.body = self.logged if self.first == 0 else None

    def gap_to(self, other, here):
        """The metres along the path to a body that is in the way, or infinity; and its speed."""
        point = here + np.hypot(*(self.path[here:, :2] - other.xy).T).argmin()
        x, y, bottom, heading = self.path[point]
        ahead, left = rotate((other.corners() - (x, y)).T, -heading)
        ahead += self.arcs[point] - self.arc
        gap = ahead.min() - self.body.length / 2
        in_the_way = (
            ahead.mean() > 0
            and left.min() < self.body.width / 2
            and left.max() > -self.body.width / 2
            and abs(other.bottom - bottom) <= 2
            and self.arc + gap < self.arcs[-1]
        )
        return gap if in_the_way else math.inf, rotate(other.velocity, -heading)[0]

    def choose_speed(self, others):
        body, here = self.body, np.searchsorted(self.arcs, self.arc + 1e-6) - 1
        seen = [o for o in others if body.local(o.xy - body.xy)[0] > 0]
        gaps = [self.gap_to(o, here) for o in seen if math.dist(o.xy, body.xy) < 60]
        gap, lead_speed = min(gaps, default=(math.inf, 0))
        desired = max(1.3 * self.paces[min(here, len(self.paces) - 1)], 5)
        wanted_gap = 1 + max(self.speed * (1 + (self.speed - lead_speed) / 4), 0)
        acceleration = 2 * (1 - (self.speed / desired) ** 4 - (wanted_gap / max(gap, 0.01)) ** 2)
        self.speed = max(self.speed + max(acceleration, -8) * 0.1, 0)

    def move(self, tick):
        if tick <= self.first:
            self.body = self.logged if tick == self.first else None
        elif tick > self.last and self.arc >= self.arcs[-1]:
            self.body = None
        else:
            logged_arc = self.arcs[min(tick, self.last) - self.first]
            arc = min(self.arc + self.speed * 0.1, logged_arc)
            self.speed, self.arc = (arc - self.arc) / 0.1, arc
            self.was_held |= arc < logged_arc - 1
            x, y, bottom, heading = (np.interp(arc, self.arcs, values) for values in self.path.T)
            velocity = rotate((self.speed, 0), heading)
            state = {"xy": np.array([x, y]), "bottom": bottom, "heading": heading}
            self.body = replace(self.body, velocity=velocity, **state).coming_from(self.body)


def lights_of(scene):
    """Each light's stop point, its lane's heading there and its states. It is at a lane's start."""
    signals, lights = scene.signals, []
    for name, point, states in zip(signals.lane_id, signals.stop_point, signals.state, strict=True):
        lane = scene.map.polyline(scene.map.id.tolist().index(name)).astype(float)
        dx, dy, _ = lane[1] - lane[0]
        lights.append(
            (point[:2].astype(float), lane[0, 2] * scene.has_heights, math.atan2(dy, dx), states)
        )
    return lights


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
        self.keeps_to_road = scene.agents.kind[agent] not in (2, 3)
        self.errors, self.first = [], {}
        self.speeds, self.excused = [abs(self.speed)], set()

    def had_no_chance(self, appeared):
        """Whether it has not yet gone the distance in which it could have stopped since a tick.

        That is 0.75 s of reaction and then braking at 6 m/s2. After 3.2 s it has had its chance.
        """
        speed, *since = self.speeds[appeared:]
        stopping = 0.75 * speed + speed**2 / 12
        return len(since) < 32 and (len(since) <= 7 or 0.1 * sum(since) < stopping)

    def distance(self):
        return math.dist(self.goal, self.body.xy)

    def move(self, action):
        """In many small steps of the rear axle."""
        push, steer = clip(action)
        before = replace(self.body)
        body, axle = self.body, np.array([0.3 * self.body.length, 0])
        curvature, rear = steer * curvature_limit(self.speed), body.xy - rotate(axle, body.heading)
        change = push * (4 if push > 0 else 6) * 0.1
        travel = (self.speed + change / 2) * 0.1 / 20
        for _ in range(20):
            rear = rear + rotate((travel, 0), body.heading + curvature * travel / 2)
            body.heading += curvature * travel
        self.speed += change
        self.speeds.append(abs(self.speed))
        body.xy = rear + rotate(axle, body.heading)
        body.velocity = rotate((self.speed, self.speed * curvature * axle[0]), body.heading)
        body.bottom = min(self.marks, key=lambda point: math.dist(point.xy, body.xy)).bottom
        self.body = body.coming_from(before)


class World:
    """The goal task. `doubtful` is set once something has come within TOUCH of a threshold."""

    def __init__(self, scene, agents, config):
        self.scene, self.config, self.tick, self.doubtful = scene, config, 0, False
        self.driven = {int(agent): Driven(scene, int(agent)) for agent in agents}
        self.followers = {
            agent: Follower(scene, agent)
            for agent in np.flatnonzero(scene.agents.kind == 1).tolist()
            if config.traffic == "idm" and agent not in self.driven and self._travel(agent) > 2
        }
        self.edges, self.signals = edge_pieces(scene), lights_of(scene)
        kinds = [MapKind.ROAD_EDGE, MapKind.LANE, MapKind.ROAD_LINE]
        self.segments = [
            (index, ends, LineString(ends[:, :2]))
            for index, ends in pieces(scene, kinds, longest=10, tolerance=0.1)
        ]
        self._replay()
        self.last_seen, self.appeared = {}, {}
        self._note_newcomers()

    def _note_newcomers(self):
        """A newcomer was not there for the last second, or has jumped 10 m in a tick."""
        for other in self.others(None):
            tick, xy = self.last_seen.get(other.agent, (-math.inf, None))
            absent = self.tick - tick - 1
            if self.tick and (absent >= 10 or (not absent and math.dist(xy, other.xy) >= 10)):
                self.appeared[other.agent] = self.tick
            elif absent:
                self.appeared.pop(other.agent, None)
            self.last_seen[other.agent] = self.tick, other.xy

    def _travel(self, agent):
        xy = self.scene.agents.position[agent, self.scene.agents.valid[agent], :2]
        return math.dist(xy[0], xy[-1])

    def _replay(self):
        self.replayed = [
            replayed(self.scene, agent, self.tick)
            for agent in np.flatnonzero(self.scene.agents.valid[:, self.tick]).tolist()
            if agent not in self.driven and agent not in self.followers
        ]

    def others(self, me):
        driven = [other.body for other in self.driven.values() if other.present and other is not me]
        following = [f.body for f in self.followers.values() if f.body and f is not me]
        return driven + following + self.replayed

    def _contacts(self, me):
        agents = agents_hit(me.body, self.others(me))
        edges = edges_hit(self.edges, me.body) if me.keeps_to_road else {}
        margins = [*agents.values(), *edges.values(), me.distance() - 2]
        self.doubtful |= min(map(abs, margins)) < TOUCH
        # From within two boxes, a ray meets either first.
        around = [o for o in self.others(me) if agents.get(o.agent, 0) > 0]
        self.doubtful |= sum(o.box().contains(Point(me.body.xy)) for o in around) > 1
        # A contact with a newcomer that could not be avoided is the log's, for as long as it lasts.
        me.excused = {
            agent
            for agent in touched(agents)
            if agent in me.excused
            or (agent in self.appeared and me.had_no_chance(self.appeared[agent]))
        }
        if me.excused:
            me.first.setdefault("artefact", (self.tick, me.excused))
        return [agent for agent in touched(agents) if agent not in me.excused], touched(edges)

    def _runs_red(self, me):
        """The lights must stand apart, on lanes that do not turn, with no red that turns green."""
        for point, height, heading, states in self.signals:
            beyond, aside = rotate(me.body.xy - point, -heading)
            crosses = 0 <= beyond < rotate(me.body.move, -heading)[0] and abs(aside) < 1.8
            crosses &= abs(height - me.body.bottom) < 3
            if crosses and math.cos(me.body.heading - heading) > 0.5 and states[self.tick] in RED:
                return True
        return False

    def _advance(self, moving):
        for follower in self.followers.values():
            if follower.body:
                follower.choose_speed(self.others(follower))
        self.tick += 1
        self._replay()
        for follower in self.followers.values():
            follower.move(self.tick)
        for me in self.driven.values():
            if me in moving:
                me.move(moving[me])
            else:
                me.body = me.body.coming_from(me.body)
        self._note_newcomers()

    def step(self, actions):
        """Rows of reward, terminated, truncated, collision, off-road and red light."""
        rows = {me: [0.0, False, False, False, False, False] for me in self.driven.values()}
        before = {me: me.distance() for me in rows if me.active}
        for _ in range(self.config.action_repeat):
            moving = {me: action for me, action in zip(rows, actions, strict=True) if me.active}
            if moving:
                self._advance(moving)
            for me, (agents, edges) in [(me, self._contacts(me)) for me in moving]:
                self._settle(me, rows[me], agents, edges)
        for me, distance in before.items():
            bonus = -1 if any(rows[me][3:5]) else "goal" in me.first
            rows[me][0] = bonus + 0.1 * (math.sqrt(distance) - math.sqrt(me.distance()))
        return np.array(list(rows.values()), float).reshape(-1, 6)

    def _settle(self, me, row, agents, edges):
        arrived = me.distance() <= 2 and (not me.waits or self.tick == self.scene.steps - 1)
        runs_red = self._runs_red(me)
        events = {"collision": agents, "offroad": edges, "goal": arrived, "red_light": runs_red}
        for name, found in events.items():
            if found:
                me.first.setdefault(name, (self.tick, found))
        if self.tick in me.path:
            me.errors.append(math.dist(me.path[self.tick].xy, me.body.xy))
        row[3] |= bool(agents)
        row[4] |= bool(edges)
        row[5] |= runs_red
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

    def road(self, me):
        body, radius, road, rows = me.body, self.config.radius, self.scene.map, []
        for index, ends, line in self.segments:
            values = [
                *body.local(ends[:, :2].mean(axis=0) - body.xy) / (radius + 5),
                *body.local(ends[1] - ends[0]) / line.length,
                line.length / 10,
                road.kind[index] == MapKind.ROAD_EDGE,
                road.kind[index] == MapKind.LANE,
                road.speed_limit[index] / 40,
            ]
            rows.append((line.distance(Point(body.xy)), clip(values)))
        return sorted((row for row in rows if row[0] <= radius), key=lambda row: row[0])

    def lights(self, me):
        body, radius, rows = me.body, self.config.radius, []
        for point, height, heading, states in self.signals:
            if abs(height - body.bottom) >= 3 + 0.1 * math.dist(point, body.xy):
                continue
            place, way = body.local(point - body.xy), rotate((1, 0), heading - body.heading)
            state = states[self.tick]
            if state != SignalState.UNKNOWN and place[0] > 0 and way[0] > 0.5:
                colour = [state in RED, state not in RED + GREEN, state in GREEN]
                rows.append((math.hypot(*place), np.array([*place / radius, *way, *colour])))
        return sorted((row for row in rows if row[0] <= radius), key=lambda row: row[0])

    def rays(self, me):
        body, count, centre = me.body, self.config.rays, Point(me.body.xy)

        def on_level(xy, height):
            return abs(height - body.bottom) <= 2 + 0.15 * math.dist(xy, body.xy)

        walls = [
            (line, np.zeros(2))
            for index, ends, line in self.segments
            if self.scene.map.kind[index] == MapKind.ROAD_EDGE
            and on_level(ends[:, :2].mean(axis=0), ends[:, 2].mean())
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

    def conflicts(self, me):
        body, values = me.body, np.zeros((6, 3))
        others = sorted(self.others(me), key=lambda other: math.dist(other.xy, body.xy))
        near = [o for o in others if math.dist(o.xy, body.xy) <= self.config.radius]
        curvature = self.steer_at(me, me.goal) * curvature_limit(me.speed)
        accel_actions = np.array([-4, -2, -0.8, 0, 0.8, 2])[:, None, None]
        seconds = np.array([0.3, 0.6, 1, 1.4, 1.8, 2.3, 2.8, 3.4])
        stands_after = max(me.speed, 0) / np.maximum(-accel_actions, 1e-9)
        moving = np.where(accel_actions < 0, np.minimum(seconds, stands_after), seconds)
        travel = me.speed * moving + accel_actions * moving**2 / 2  # [manoeuvre, swerve, moment]
        turn = np.clip(curvature * travel, -1.5, 1.5)
        swerves = np.array([[-1.2], [0], [1.2]]) * np.minimum(abs(travel) / 8, 1)
        ahead = travel * (1 - turn**2 / 6)
        left = travel * (turn / 2 - turn**3 / 24) + swerves
        for other in near[: self.config.max_partners]:
            corners = body.local((other.corners() - other.xy).T)
            reach = corners.max(axis=1) + np.array([body.length, body.width]) / 2
            x, y = body.local((other.xy + np.outer(seconds, other.velocity) - body.xy).T)
            gaps = np.maximum((abs(x - ahead) - reach[0]) / 2, abs(y - left) - reach[1])
            risks = np.clip(0.5 - 0.4 * gaps, 0, 1) / (1 + 0.4 * seconds)
            values = np.maximum(values, risks.max(axis=2))
        return values


class OnRoute:
    """One agent on the route task, whose route is known to be the line through `points`.

    The line begins where the agent does. Others replay, and lights do not turn from red to green.
    """

    def __init__(self, scene, agent, points):
        self.scene, self.me, self.tick = scene, Driven(scene, agent), 0
        self.line = LineString(points - scene.origin[:2])
        self.first = {}

    def place(self, xy):
        """The metres along the route and to its left, and the route's heading there."""
        arc = self.line.project(Point(xy))
        dx, dy = self.point(arc + 0.3) - self.point(arc - 0.3)
        heading = math.atan2(dy, dx)
        return arc, rotate(xy - self.point(arc), -heading)[1], heading

    def point(self, arc):
        return np.array(self.line.interpolate(max(arc, 0)).coords[0])

    def route_points(self, stations):
        """The points so many metres on, in the agent's frame."""
        body = self.me.body
        arc = self.place(body.xy)[0]
        return np.array([body.local(self.point(arc + metres) - body.xy) for metres in stations])

    def gap_to(self, agent):
        """The metres along the route between the bumpers, to someone who faces along it."""
        body, other = self.me.body, logged(self.scene, agent, self.tick)
        return self.place(other.xy)[0] - self.place(body.xy)[0] - (body.length + other.length) / 2

    def advance(self, action):
        """Take one tick."""
        before = self.place(self.me.body.xy)[0]
        self.me.move(action)
        self.tick += 1
        arc, offset, _ = self.place(self.me.body.xy)
        if abs(offset) > 4.5:
            self.first.setdefault("off_route", self.tick)
        for point, *_, states in lights_of(self.scene):
            if before < self.place(point)[0] <= arc and states[self.tick] in RED:
                self.first.setdefault("red_light", self.tick)
