"""The tables that kernels work on.

A *spec* is a world as it starts, resident in the bank. A *world* plays one spec at a time. It has
a body in a *slot* for each of the scene's agents, and an *actor* for each that does not replay its
log. The caller's actors are its *rows*. A *tick* is 0.1 s.
"""

from typing import NamedTuple

from milemark.base.arrays import Array
from milemark.geometry.grid import Grid
from milemark.jit.records import Flag, Float, Int, Long

NEVER = -1  # in place of a tick
REMOVE, STOP, IGNORE = range(3)  # what a contact does to an actor

# Roles, in the order of a world's actors.
DRIVEN = 0  # by the caller
LEARNED = 1  # by the traffic policy
FOLLOWER = 2  # along its logged path, by IDM
SCRIPTED = 3  # along a generated route or its mission's, by IDM
# From here on, actors have no episode: nothing that they do is a fault.
WALKER = 4  # a generated pedestrian
TRIGGERED = 5  # along its script's path, as its triggers say
OBSTACLE = 6  # a generated body that stands where its spec says

# Rows of Pool.history. Each is a ring of HISTORY values.
PAST_SPEED = 0  # by tick
PAST_PROGRESS = 1  # the furthest arc, by the second of `Actor.free_ticks`
PAST_ACCEL, PAST_STEER = 2, 3  # the action that was given, by `Actor.age`
HISTORY_ROWS, HISTORY = 4, 32

EDGES, ROAD, WALLS = range(3)  # a map's grids: exact edges, observed segments, edges for rays
ROAD_COLUMNS = 8  # of a row of Bank.road
SEGMENT_LENGTH = 10.0  # metres: the longest observed segment
# An observed lane is tagged with its speed limit, and any other line with its MapKind, negated.

# Fields of Bank.paths: an agent's own log, with gaps filled in. ARC is the distance so far.
PATH_X, PATH_Y, PATH_BOTTOM, PATH_COS, PATH_SIN, PATH_SPEED, PATH_VALID, PATH_ARC = range(8)
PATH_FIELDS = 8
MARK_FIELDS = 3  # of Bank.marks: the first three of a path


class Spec:
    first_grid: Int
    first_road: Int  # in the rows of Bank.road
    first_size: Int  # in Bank.sizes
    slots: Int  # in whole vectors
    first_log: Long
    last_tick: Int
    first_light: Int
    lights: Int
    lines: Int  # in Bank.lights: those lights, and then the stop signs
    first_phase: Long
    first_actor_spec: Int
    actors: Int
    driven: Int  # the first so many actors
    learned: Int  # the next so many
    is_generated: Flag
    clears_gridlocks: Flag
    has_routes: Flag
    seed: Long
    ego: Int  # the slot that triggers watch


class ActorSpec:
    """What is fixed of one actor in one spec."""

    slot: Int
    role: Int
    keeps_to_road: Flag  # a pedestrian or a cyclist may cross a kerb
    has_route: Flag  # it has the route task
    first_path: Int
    last_logged: Int  # tick
    first_mark: Int
    stop_mark: Int
    first_route: Int  # in Bank.routes: of its own route, or of those of generated traffic
    route_size: Int  # floats. After its own route come the arcs of its log, one for each tick
    ignores_others: Flag
    random_brake_rate: Float  # hard stops a second
    speed_factor: Float  # its desired speed over the limit
    lane_offset: Float  # metres left of its route, where IDM steers it
    first_spawn: Int  # in Bank.spawns: the places at which it may appear
    spawns: Int
    way: Float  # 1, or -1 if its route is driven in reverse
    has_mission: Flag  # it has no log, and drives until the scene ends
    due_metres: Float  # of that mission
    first_trigger: Int
    stop_trigger: Int


class TriggerRow:
    """A `scene.Trigger`. A target that it leaves alone is NaN."""

    cue: Int
    threshold: Float
    x: Float
    y: Float
    speed: Float
    acceleration: Float
    offset: Float
    lateral_speed: Float


class Spawn:
    """A place at which a generated car or pedestrian may appear."""

    x: Float
    y: Float
    bottom: Float
    cos: Float
    sin: Float
    speed: Float
    route_offset: Int  # from ActorSpec.first_route
    route_size: Int
    arc: Float
    last_arc: Float  # where it leaves


class Light:
    """A stop line with a traffic light or a stop sign."""

    x: Float
    y: Float
    z: Float
    cos: Float  # of its lane
    sin: Float


class World:
    spec: Int
    next_spec: Int  # what its next reset loads
    tick: Int
    first_tick: Int  # of the episode in progress
    start_tick: Int  # where its next reset puts it
    seed: Long  # of generated traffic; each restart adds one
    limit_factor: Float  # on the map's speed limits; 0 hides them
    first_actor: Int
    first_row: Int
    stop_row: Int
    first_learned: Int  # likewise, among the traffic policy's rows
    stop_learned: Int
    first_trajectory: Long
    overridden: Int  # the slot, plus 1, whose log `Pool.overrides` replaces; else 0


class Actor:
    world: Int
    active: Flag
    was_moved: Flag  # the caller has set its pose or goal
    bad_action_tick: Int  # of a NaN action that is yet to be reported, or 0
    x: Float  # as last driven; its body is ABSENT once it has left
    y: Float
    speed: Float  # m/s along the heading; negative in reverse
    coming_speed: Float  # once its delayed actions have taken effect
    age: Int  # ticks since its episode began
    accel_action: Float  # the action of this step
    steer: Float
    last_accel_action: Float  # and of the step before
    last_steer: Float

    # This step.
    took_part: Flag
    terminated: Flag
    truncated: Flag
    collision: Flag
    hit_from_behind: Flag
    offroad: Flag
    red_light: Flag
    off_route: Flag
    gridlock: Flag
    violation: Flag  # it broke a rule other than a red light

    # This episode. A tick is the first at which it happened, or NEVER.
    last_tick: Int
    goal_tick: Int
    collision_tick: Int
    offroad_tick: Int
    red_light_tick: Int
    off_route_tick: Int
    speeding_tick: Int
    wrong_way_tick: Int
    stop_sign_tick: Int
    artefact_tick: Int  # of a contact with a logged agent that appeared too late to avoid
    artefact: Int  # the slot of that agent while the contact lasts; else NEVER
    hit_agent: Int  # in the first collision: an index into the scene's agents
    hit_edge: Int  # in the first off-road contact: an index into the scene's map
    error_sum: Float  # metres from its own log, over `error_ticks`
    error_ticks: Int

    # The goal task.
    goal_x: Float
    goal_y: Float
    potential: Float  # of the goal's distance when the step began
    waits: Flag  # it began at its goal, which therefore counts only when the scene ends

    # The route task. A follower's `arc` is along its logged path.
    route_offset: Int  # from ActorSpec.first_route
    route_size: Int
    arc: Float
    first_arc: Float
    last_arc: Float  # where its log ends, or a generated car leaves
    offset: Float  # metres to the left of the route
    way: Float  # as its spec's
    furthest_arc: Float
    free_ticks: Int  # on its route with no red light ahead
    waited: Float  # seconds for which it has stood with no red light ahead
    ticks_too_fast: Int  # in a row
    metres_against: Float  # likewise, in an oncoming lane or backwards
    free_speed: Float  # its desired speed where there is no limit
    speed_limit: Float  # here; 0 where it is unknown
    desired_speed: Float
    allowed_speed: Float  # the desired speed, or less for a bend, or a stop line
    is_in_the_way: Flag  # of another lane, which crosses or joins its route here
    light: Int  # the next on its route
    light_arc: Float
    sign_arc: Float
    has_stopped: Flag  # for that sign
    last_sign_arc: Float  # of the last line that it passed at which it had to give way
    last_light_arc: Float  # and of the last other light
    memo: Float  # for `SimConfig.extension`; 0 when an episode begins
    log_lead: Float  # metres that its own log is ahead of it. No observation shows this
    log_speed: Float  # nor this

    # A triggered agent.
    next_trigger: Int
    target_speed: Float
    speed_rate: Float  # m/s2
    target_offset: Float
    offset_rate: Float  # m/s
    # Generated traffic, since the world's reset, over all the lives of this actor.
    random: Long
    braking: Float  # m/s2, in a random brake
    braking_left: Float  # seconds
    distance: Float  # of progress along its routes
    driven_ticks: Int
    incidents: Int
    lights_passed: Int
    red_lights_run: Int
    violations: Int
    was_stuck: Flag

    # Metres to search first: hints for speed, which change no result.
    partner_reach: Float
    road_reach: Float


class Hazard:
    """Another road user, in the frame of an actor's route."""

    urgency: Float  # 0 if there is none. Of those that could fill a slot, the most urgent does
    slot: Int
    is_ahead: Flag
    is_vehicle: Flag
    gap: Float  # metres between bumpers along the route; negative alongside
    aside: Float  # metres to the left of the actor's own line
    side_gap: Float  # metres between the boxes' sides
    rel_cos: Float  # cosine and sine of its heading, from the route's
    rel_sin: Float
    along_speed: Float  # m/s
    across_speed: Float
    enters: Float  # seconds until it is in the actor's way, or FAR
    leaves: Float
    conflict_gap: Float  # metres that the actor can drive before it is where that happens
    conflict_speed: Float  # m/s: the other's along the route, there


class Bank(NamedTuple):
    """All that is resident, end to end. Kernels only read it."""

    specs: Array  # Spec
    actor_specs: Array  # ActorSpec
    spawns: Array  # Spawn
    triggers: Array  # TriggerRow
    lights: Array  # Light
    phases: Array  # uint8: from Spec.first_phase on, [T, lights]
    sizes: Array  # float32: from Spec.first_size on, [FIXED, slots]
    log: Array  # float32: from Spec.first_log on, [T, MOVING, slots]
    paths: Array  # float32 [PATH_FIELDS, ..]: from ActorSpec.first_path on, a point for each tick
    marks: Array  # float32, in blocks: points some way apart along a path
    routes: Array  # float32: flat routes
    road: Array  # float32: flat rows of the `road` group, one for each segment of a ROAD grid
    grids: Grid


class Pool(NamedTuple):
    """All that changes as worlds are played."""

    worlds: Array  # World
    actors: Array  # Actor
    bodies: Array  # float32 [world, BODY_FIELDS, slot]
    history: Array  # float32 [actor, HISTORY_ROWS, HISTORY]
    overrides: Array  # float32 [world, tick, MOVING], or empty
    hazards: Array  # Hazard [actor, HAZARD_SLOTS and a candidate]
    perceived: Array  # float32 [actor, BODY_FIELDS, slot]: as a row sees them; or empty
    risks: Array  # float32 [actor, accelerations, 2]
    trajectory: (
        Array  # float32: from World.first_trail on, its past in the form of its log; or empty
    )


class Rules(NamedTuple):
    """The settings that a step goes by."""

    ticks: int  # in a step
    delay: int  # ticks, of the caller's actions
    on_contact: int
    reward_weights: Array  # float32, one for each term


class Stepping(NamedTuple):
    """One launch: perhaps advance a step, then reset some worlds."""

    advance: bool
    restart: bool  # also begin again whatever has ended
    resets: Array  # bool [W]
    actions: Array  # float32 [rows, 2]
    learned_actions: Array  # float32 [the traffic policy's rows, 2]
