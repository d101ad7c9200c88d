"""`lattice`: a planner that takes the manoeuvre table's cheapest cell, as PDM-Closed does."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from milemark.drivers.lattice_config import LatticeConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import ON_ROUTE, TABLE_ACCELERATIONS, Observation, only_read
from milemark.sim.table_reading import BRAKING, UNSEEN, Table, accel_action_for

CHOICE_SPREAD = 0.12  # the difference in cost at which a teacher takes a slot e times as often
HOLDING = -0.6  # m/s2 that a teacher advises at rest, so that a pupil does not creep
EDGE_GAP = 0.5  # metres before a road edge that lies across its way
PAST_THE_LINE = 1.5  # metres that a bumper may overrun its stop, with the centre before the line


class Plan(NamedTuple):
    """The best manoeuvre at each offset, [N, slots]."""

    cost: Tensor
    acceleration: Tensor  # m/s2
    ceiling: Tensor  # the most m/s2 that is lawful, and leaves room for every stop
    danger: Tensor  # [N, slots, accelerations]: the cost of every cell from those who move


@cache
def _rates_on(device: torch.device) -> Tensor:
    return torch.tensor(TABLE_ACCELERATIONS, device=device)


def at_acceleration(values: Tensor, acceleration: Tensor) -> Tensor:
    """Interpolate values [N, slots, accelerations] at m/s2 [N, slots]."""
    rates = _rates_on(values.device)
    above = torch.bucketize(acceleration.contiguous(), rates).clamp_(1, len(rates) - 1)
    share = ((acceleration - rates[above - 1]) / (rates[above] - rates[above - 1])).clamp_(0, 1)
    low, high = (values.gather(2, place[..., None])[..., 0] for place in (above - 1, above))
    return low.lerp(high, share)


class Lattice:
    """A driver for the route task. `sim` holds the settings that its simulator must have."""

    def __init__(self, sim: SimConfig | None = None, config: LatticeConfig | None = None) -> None:
        sim = replace(sim or SimConfig(), task="route", manoeuvres=True)
        self.sim, self.config = only_read(sim, ["manoeuvres"]), config or LatticeConfig()

    def __call__(self, obs: Observation[Tensor]) -> Tensor:
        table = Table(obs.manoeuvres, obs.ego, self.sim)
        return self.actions(table, self.plan(table))

    def actions(self, table: Table, plan: Plan) -> Tensor:
        """Return the actions [N, 2] of the cheapest manoeuvres."""
        slot = plan.cost.argmin(dim=1)
        return table.actions(slot, plan.acceleration.gather(1, slot[:, None])[:, 0])

    def advise(self, table: Table) -> Tensor:
        """Return a teacher's advice [N, 3, slots], as `learn.teaching` takes it.

        Its ceiling also keeps room to go round a stall, since no driver reverses.
        """
        config, plan = self.config, self.plan(table)
        danger, rates = plan.danger, _rates_on(plan.danger.device)
        planned = at_acceleration(danger, plan.acceleration)[..., None]
        is_safe = danger <= planned + config.shield_margin / 2
        safest = torch.where(is_safe, rates, -BRAKING).amax(dim=2)
        ceiling = plan.ceiling.minimum(torch.where(is_safe[..., -1], BRAKING, safest))
        halts = table.speed + plan.acceleration * table.step_seconds < 0.1
        advised = torch.where(halts, plan.acceleration.clamp(max=HOLDING), plan.acceleration)
        choice = (plan.cost / -CHOICE_SPREAD).softmax(dim=1)
        room = table.metres("standing") - config.stall_gap * self._may_stay(table)
        for_room = self._stopping(table, room, config.line_braking)
        ceiling = (ceiling + HOLDING).minimum(for_room).maximum(advised)
        return torch.stack([choice, accel_action_for(advised), accel_action_for(ceiling)], dim=1)

    def plan(self, table: Table) -> Plan:
        config, ceiling = self.config, self._ceiling(table)
        wanted = self._comfortable(table).minimum(ceiling).clamp_(min=-BRAKING)
        lawful = (table["limit_margin"] + config.speed_tolerance) / config.response
        most = ceiling.minimum(lawful).maximum(wanted)
        # The candidates are the table's accelerations that are allowed, and the one that is wanted.
        rates, danger = _rates_on(wanted.device), self._danger(table)
        candidates = torch.cat([rates.expand_as(danger), wanted[..., None]], dim=2)
        costs = torch.cat([danger, at_acceleration(danger, wanted)[..., None]], dim=2)
        excess = candidates - wanted[..., None]
        costs += excess * torch.where(excess > 0, config.haste, -config.progress)
        costs += config.braking * candidates.minimum(wanted[..., None]).clamp_(max=0).square()
        cost, cell = costs.masked_fill_(candidates > most[..., None], torch.inf).min(dim=2)
        gain = (wanted - wanted[:, ON_ROUTE, None]).clamp_(max=config.gain_range)
        cost += config.overrun * (-BRAKING - ceiling).clamp_(0, BRAKING) - config.progress * gain
        acceleration = candidates.gather(2, cell[..., None])[..., 0]
        return Plan(cost + self._offset_cost(table), acceleration, ceiling, danger)

    def _danger(self, table: Table) -> Tensor:
        """Return each cell's cost from those who move, [N, slots, accelerations]."""
        config = self.config
        impatience = (table["waited"] - config.patience).clamp_(min=0) / config.impatience
        weight = config.risk / ((1 + impatience.square()) * config.temper ** table["temper"])
        return weight[..., None] * table.risk + config.rear_risk * table.rear_risk

    def _stopping(self, table: Table, free: Tensor, braking: float) -> Tensor:
        """Return the most m/s2 for a step, after which such braking stops within `free` metres."""
        speed, seconds = table.speed.clamp(min=0), table.step_seconds
        room, lost = (free - speed * (seconds / 2)).clamp_(min=0), braking * seconds / 2
        fastest = (lost**2 + 2 * braking * room).sqrt() - lost
        needed = speed.square() / (2 * free.clamp(min=0.005))
        return ((fastest - speed) / seconds).maximum(-needed)

    def _ceiling(self, table: Table) -> Tensor:
        """Return the most m/s2 [N, slots] that is lawful, and leaves room for every stop."""
        config, speed = self.config, table.speed.clamp(min=0)
        bodies = table.metres("standing").minimum(table.metres("stopping")) - config.least_gap
        ceiling = self._stopping(table, bodies.minimum(table.metres("edge")), config.hard_braking)
        for_line = self._stopping(table, table.metres("line") + PAST_THE_LINE, config.line_braking)
        bend = (speed + table["bend_margin"]) * config.bend_tolerance
        for_bend = ((bend - speed) / config.response).clamp(min=-config.hard_braking)
        lawful = (table["limit_margin"] + config.shield_speeding) / config.response
        for_limit = torch.where(table.has_limit, lawful.clamp(min=-config.easing_off), torch.inf)
        return ceiling.minimum(for_line).minimum(for_bend).minimum(for_limit)

    def _may_stay(self, table: Table) -> Tensor:
        """Return 1 [N, slots] where the nearest box is a stall or lies across the way, else 0."""
        return table["across"].maximum((table.metres("stall") <= table.metres("standing")).float())

    def _approach(self, speed: Tensor, room: Tensor, braking: float, headway: float) -> Tensor:
        """Return the m/s2 that bring a car to rest within `room` metres, after Gipps."""
        safe = (2 * braking * (room - speed * headway).clamp(min=0)).sqrt()
        needed = speed.square() / (2 * room.clamp(min=0.01))
        return ((safe - speed) / self.config.response).maximum(-needed)

    def _comfortable(self, table: Table) -> Tensor:
        """Return the m/s2 [N, slots] that suit the limit, the bends, and what it must stop for."""
        config, speed = self.config, table.speed.clamp(min=0)
        standing = table.metres("standing")
        gap = config.standing_gap + (config.stall_gap - config.standing_gap) * self._may_stay(table)
        rest = (
            (standing - gap).minimum(table.metres("edge") - EDGE_GAP).minimum(table.metres("line"))
        )
        cruising = table["limit_margin"] / config.cruise_response
        ramp = config.jerk * table.step_seconds / (1 + speed / config.brisk_speed)
        smooth = table.acceleration.clamp(min=0) + ramp
        limits = (
            cruising.clamp(-config.easing_off, config.acceleration).minimum(smooth),
            ((speed + table["bend_margin"]) * config.bend_speed - speed) / config.bend_response,
            self._approach(speed, rest, config.comfortable_braking, config.approach),
            self._approach(
                speed, table.metres("stopping") - gap, config.following_braking, config.headway
            ),
        )
        return torch.stack(limits).amin(dim=0)

    def _offset_cost(self, table: Table) -> Tensor:
        """Return the cost [N, slots] of each offset, whatever the acceleration."""
        config, speed = self.config, table.speed.clamp(min=0)
        stall, edge = table.metres("stall"), table.metres("edge")
        sight = config.passing_distance + config.passing_seconds * speed
        # An offset is a way round only if it is open until the route is free again.
        on_route = slice(ON_ROUTE, ON_ROUTE + 1)
        is_stalled = stall[:, on_route] < UNSEEN
        needed = torch.where(is_stalled, table.metres("stall_end")[:, on_route], 0)
        is_open = (table.metres("oncoming") > needed + config.return_distance) & (
            edge.minimum(table.metres("standing")) > needed
        )
        blocked_at = torch.where(is_open, stall, stall.minimum(stall[:, on_route]))
        blocked = (2 - 2 * blocked_at.minimum(edge) / sight).clamp_(0, 1)
        return (
            config.offset * table["offset"].abs() * (1 + config.junction * table["junction"])
            + config.shift * table["shift"]
            + config.wrong_way * table["wrong_way"]
            + config.squeeze * table["squeeze"]
            + config.blocked * blocked
        )
