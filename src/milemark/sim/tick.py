"""The order of a step, a tick and a reset, for one world. Both back ends run this.

Each member of a team takes its share of the actors and bodies, and they all meet at each
`barrier`. The CPU gives a world one thread, and CUDA a warp or a part of one.
"""

from milemark.base.arrays import Array
from milemark.geometry.bodies import REPLAYED
from milemark.jit.compiler import ZERO, device_function, nonnegative
from milemark.jit.simd import Vec
from milemark.jit.teams import Team, barrier
from milemark.sim.memory.tables import (
    DRIVEN,
    FOLLOWER,
    LEARNED,
    OBSTACLE,
    SCRIPTED,
    TRIGGERED,
    WALKER,
    Bank,
    Pool,
    Rules,
    Spec,
    Stepping,
    World,
)
from milemark.sim.results import StepBuffers
from milemark.sim.tasks import episode, gridlock
from milemark.sim.tasks.route import route_span
from milemark.sim.traffic import followers, generated, replay, triggered
from milemark.sim.traffic.idm import idm_actions

FIRST_TRIES, LATER_TRIES = 30, 4  # places at which a spawn is tried: at a reset, and in a step


@device_function
def _is_running(world: World, spec: Spec, actors: Array, restart: bool) -> bool:
    if spec.is_generated and (restart or spec.driven == 0):
        return world.tick < spec.last_tick
    running = False
    for i in range(spec.driven):
        running |= actors[nonnegative(i)].active
    return running


@device_function
def _choose_action(bank: Bank, pool: Pool, ticks: int, stepping: Stepping, w: int, i: int) -> None:
    """Begin a step for actor `i` of world `w`, with the action that its role gives it."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec = bank.specs[world.spec]
    actor_spec, actor = (
        bank.actor_specs[spec.first_actor_spec + i],
        pool.actors[world.first_actor + i],
    )
    accel_action = steer = ZERO
    if actor_spec.role == DRIVEN:
        row = world.first_row + i
        accel_action, steer = stepping.actions[row, 0], stepping.actions[row, 1]
    elif actor_spec.role == LEARNED:
        row = world.first_learned + i - spec.driven
        accel_action, steer = stepping.learned_actions[row, 0], stepping.learned_actions[row, 1]
    elif actor_spec.role == SCRIPTED and actor.active:
        route, hazards = (
            bank.routes[route_span(actor_spec, actor)],
            pool.hazards[world.first_actor + i],
        )
        accel_action, steer = idm_actions(
            bank,
            world,
            spec,
            actor_spec,
            actor,
            bodies,
            route,
            hazards,
            ticks,
            actor_spec.ignores_others,
        )
        accel_action = generated.with_random_brakes(actor_spec, actor, accel_action, ticks)
    elif actor_spec.role == WALKER and actor.active:
        accel_action = generated.walking_pace(spec, actor_spec, actor, bodies, ticks)
    episode.begin_step(actor, accel_action, steer, world.tick)


@device_function
def _tick(lane_ids: Vec, bank: Bank, pool: Pool, rules: Rules, w: int, team: Team) -> None:
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec, now = bank.specs[world.spec], world.tick + 1
    actor_specs, actors = (
        bank.actor_specs[spec.first_actor_spec :],
        pool.actors[world.first_actor :],
    )
    history, t, threads = pool.history[world.first_actor :], team.place, team.size
    for i in range(spec.driven + t, spec.actors, threads):
        if actor_specs[i].role == FOLLOWER:
            followers.choose_pace(
                lane_ids, bank.paths, spec, actor_specs[i], actors[i], bodies, now - 1
            )
        elif actor_specs[i].role == TRIGGERED and actors[i].active:
            triggered.watch_ego(bank, world, spec, actor_specs[i], actors[i], bodies)
    barrier(team)
    world.tick = now
    for b in replay.vectors_of(lane_ids, spec, t, threads):
        replay.replay(lane_ids, bank, pool, w, now, b)
    barrier(team)
    for i in range(t, spec.actors, threads):
        actor_spec, actor = actor_specs[nonnegative(i)], actors[nonnegative(i)]
        if actor_spec.role == FOLLOWER:
            followers.follow(bank.paths, actor_spec, actor, bodies, now)
        elif actor.active and actor_spec.role == WALKER:
            generated.walk(actor, bodies, actor_spec.slot)
        elif actor.active and actor_spec.role == TRIGGERED:
            triggered.play(
                bank.routes[route_span(actor_spec, actor)], actor, bodies, actor_spec.slot
            )
        elif actor.active:
            episode.move(
                lane_ids,
                bank,
                world,
                spec,
                actor_spec,
                actor,
                history[nonnegative(i)],
                bodies,
                rules.delay,
            )
    barrier(team)
    for b in replay.vectors_of(lane_ids, spec, t, threads):
        replay.track_motion(lane_ids, spec, bodies, b)
        replay.record(lane_ids, pool.trajectory, world, spec, bodies, b)
    barrier(team)
    for i in range(t, spec.actors, threads):
        actor_spec, actor = actor_specs[nonnegative(i)], actors[nonnegative(i)]
        if actor.active and actor_spec.role < WALKER:
            own = history[nonnegative(i)]
            episode.find_faults(lane_ids, bank, world, spec, actor_spec, actor, own, bodies)
    barrier(team)
    for i in range(t, spec.actors, threads):
        actor_spec, actor = actor_specs[nonnegative(i)], actors[nonnegative(i)]
        if actor.active and actor_spec.role < WALKER:
            episode.settle(bank, world, spec, actor_spec, actor, bodies, rules.on_contact)
    barrier(team)


@device_function
def _rewind(lane_ids: Vec, bank: Bank, pool: Pool, w: int, team: Team) -> None:
    """Load the world's next spec at its start tick, with everyone replaying or absent."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec = bank.specs[world.next_spec]
    start = min(max(world.start_tick, 0), spec.last_tick)
    t, threads = team.place, team.size
    if t == 0:
        world.overridden = world.overridden if world.spec == world.next_spec else 0
        world.spec = world.next_spec
        world.tick = world.first_tick = start
    barrier(team)
    for b in replay.vectors_of(lane_ids, spec, t, threads):
        replay.load_bodies(lane_ids, bank, spec, bodies, b)
        for past in range(max(start - replay.WARM_UP * spec.has_routes, 0), start + 1):
            replay.replay(lane_ids, bank, pool, w, past, b)
            replay.track_motion(lane_ids, spec, bodies, b)
    barrier(team)
    for i in range(t, spec.actors, threads):
        actor_spec, actor = (
            bank.actor_specs[spec.first_actor_spec + i],
            pool.actors[world.first_actor + i],
        )
        episode.clear_episode(actor, start)
        generated.clear_mileage(world, spec, actor, i)
        if actor_spec.role == FOLLOWER:
            followers.follow(bank.paths, actor_spec, actor, bodies, start)
        elif actor_spec.role == OBSTACLE:
            generated.place_obstacle(bank, actor_spec, bodies)
    barrier(team)


@device_function
def _enter(bank: Bank, pool: Pool, w: int, rows_too: bool, tries: int, team: Team) -> None:
    """Start the episodes that can start now: from a log, or at a free place."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec, first = bank.specs[world.spec], 0
    if not rows_too:
        first = spec.driven
    t, threads = team.place, team.size
    if not spec.is_generated:
        for i in range(first + t, spec.actors, threads):
            actor_spec, actor = (
                bank.actor_specs[spec.first_actor_spec + i],
                pool.actors[world.first_actor + i],
            )
            if bodies[REPLAYED, actor_spec.slot] != ZERO and actor_spec.role != FOLLOWER:
                episode.take_over(bank, world, spec, actor_spec, actor, bodies)
    elif t == 0 and world.tick < spec.last_tick:  # one at a time, as each takes up room
        for i in range(first, spec.actors):
            actor_spec, actor = (
                bank.actor_specs[spec.first_actor_spec + i],
                pool.actors[world.first_actor + i],
            )
            if not actor.active and actor_spec.role != OBSTACLE:
                generated.try_to_spawn(bank, world, spec, actor_spec, actor, bodies, tries)
    barrier(team)


@device_function
def step_world(
    lane_ids: Vec,
    bank: Bank,
    pool: Pool,
    rules: Rules,
    stepping: Stepping,
    step_buffers: StepBuffers[Array],
    w: int,
    team: Team,
) -> None:
    """Take one world through a launch."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec, actors = bank.specs[world.spec], pool.actors[world.first_actor :]
    t, threads = team.place, team.size
    for i in range(t, spec.driven, threads):
        if actors[i].was_moved:
            episode.relocate(bank, bank.actor_specs[spec.first_actor_spec + i], actors[i], bodies)
    if stepping.advance:
        for i in range(t, spec.actors, threads):
            _choose_action(bank, pool, rules.ticks, stepping, w, nonnegative(i))
        barrier(team)
        for _ in range(rules.ticks):
            if _is_running(world, spec, actors, stepping.restart):
                _tick(lane_ids, bank, pool, rules, w, team)
    for i in range(t, spec.driven, threads):
        n = nonnegative(world.first_row + i)
        if stepping.advance and actors[i].took_part:
            actor_spec = bank.actor_specs[spec.first_actor_spec + i]
            episode.write_step_buffers(
                spec, actor_spec, actors[i], rules.reward_weights, step_buffers, n
            )
        else:
            episode.clear_step_buffers(step_buffers, n)

    restarts = stepping.restart and not _is_running(world, spec, actors, True)
    resets = restarts or stepping.resets[w]
    respawns = stepping.restart and spec.is_generated
    barrier(team)
    if restarts and t == 0:
        world.seed += 1
    if resets:
        _rewind(lane_ids, bank, pool, w, team)
    if resets or stepping.advance:
        _enter(bank, pool, w, resets or respawns, FIRST_TRIES if resets else LATER_TRIES, team)
    spec = bank.specs[world.spec]
    if resets:
        for b in replay.vectors_of(lane_ids, spec, t, threads):
            replay.record(lane_ids, pool.trajectory, world, spec, bodies, b)
    for i in range(t, spec.actors if spec.clears_gridlocks else 0, threads):
        actor_spec = bank.actor_specs[spec.first_actor_spec + i]
        if actors[i].active and actor_spec.role < WALKER:
            route = bank.routes[route_span(actor_spec, actors[i])]
            gridlock.note_blocker(
                route, actors[i], bodies, nonnegative(actor_spec.slot), spec.slots
            )
    for i in range(t, spec.driven, threads):
        step_buffers.active[world.first_row + i] = actors[i].active
