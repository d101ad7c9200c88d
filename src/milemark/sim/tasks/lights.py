"""Traffic lights: what each shows at each tick, and whether it must be obeyed."""

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, f32
from milemark.scene import TIME_STEP, AgentKind, Scene, SignalState
from milemark.scene.stop_lines import StopLines
from milemark.sim.memory.tables import Bank, Spec, World

DARK, RED, AMBER, GREEN = range(4)
# The bits of a phase.
LOGGED = 0b11  # the colour in the log, with a flashing light as amber
SHOWN, SHOWN_SHIFT = 0b1100, 2  # the colour that a driver on its route is shown
REMEMBERED = 1 << 4  # the light is out of sight, and that colour is its last
YIELD = 1 << 5  # one may go on after giving way: it flashes, or allows a turn on red
ENFORCED = 1 << 6  # crossing its line is running a red light
TURN_ON_RED = 1 << 7

HALF_LINE = 1.8  # metres to either side of a stop point that its line reaches
MEMORY = 20  # ticks for which a light that goes out of sight is remembered
RIGHT_TURN = np.radians(35)
# A right turn on red is known to be lawful in the United States: in locations whose names begin
# so, in the data sets that were recorded only there, and in Waymo's scenes in ScenarioNet's form.
US_LOCATIONS = ("us-", "usa_", "boston")
US_FORMATS = ("waymo-scenario", "waymo-example", "gpudrive-json", "argoverse2")
GENERATED = "generated"  # the format of a signal plan, which shows an arrow wherever it forbids
OTHER_LEVEL = f32(3.0)  # metres of height from a road to a stop line above or below it
LATE_LABEL, PULLING_AWAY = 40, 15  # ticks; see `_late_greens`

_COLOURS = np.full(len(SignalState), AMBER, np.uint8)
_COLOURS[SignalState.UNKNOWN] = DARK
_COLOURS[[SignalState.STOP, SignalState.ARROW_STOP]] = RED
_COLOURS[[SignalState.GO, SignalState.ARROW_GO]] = GREEN


def allows_turn_on_red(scene: Scene) -> bool:
    """Return whether a scene's place is known to allow a right turn at a round red light."""
    is_waymo = scene.format == "scenarionet" and not scene.location
    is_listed = scene.format in (*US_FORMATS, GENERATED)
    return is_waymo or is_listed or scene.location.lower().startswith(US_LOCATIONS)


def _turns_right(scene: Scene, lines: StopLines) -> Array:
    """Return bool [L]: whether the lane beyond each line turns right, where one may on red."""
    end = scene.map.start[lines.lane + 1] - 1
    last = scene.map.points[end, :2] - scene.map.points[end - 1, :2]
    first = lines.direction
    turn = np.arctan2(first[:, 0] * last[:, 1] - first[:, 1] * last[:, 0], (first * last).sum(1))
    return (turn < -RIGHT_TURN) & allows_turn_on_red(scene)


def _late_greens(scene: Scene, lines: StopLines, colours: Array, enforced: Array) -> Array:
    """Return bool [L, T]: where a red label lags behind a light that has really turned green.

    That is so if a logged vehicle crosses the line at most LATE_LABEL ticks before the label turns
    green. The light is then green from PULLING_AWAY ticks before that crossing, and so are those
    beside it that change with it. The first tick is left, so that no start depends on the future.
    """
    late = np.zeros(colours.shape, bool)
    agents = scene.agents
    vehicles = agents.kind == AgentKind.VEHICLE
    xy, valid = agents.position[vehicles, :, :2], agents.valid[vehicles]
    bottom = agents.position[vehicles, :, 2] - agents.size[vehicles, 2:] / 2
    changes = enforced[:, :-1] & (colours[:, 1:] == GREEN)
    for line, last_red in zip(*np.nonzero(changes), strict=True):
        span = slice(max(last_red - LATE_LABEL, 0), last_red + 1)
        cos, sin = lines.direction[line]
        offset = xy[:, span] - lines.point[line, :2]
        beyond = offset @ (cos, sin)
        in_lane = valid[:, span] & (np.abs(offset @ (-sin, cos)) < HALF_LINE)
        in_lane &= np.abs(bottom[:, span] - lines.point[line, 2]) * scene.has_heights < OTHER_LEVEL
        crosses = (beyond[:, :-1] < 0) & (beyond[:, 1:] >= 0) & in_lane[:, :-1] & in_lane[:, 1:]
        ticks = span.start + 1 + np.flatnonzero(crosses.any(axis=0) & enforced[line, span][1:])
        if len(ticks):
            beside = changes[:, last_red] & (lines.direction @ (cos, sin) > 0.9)
            beside &= np.abs((lines.point - lines.point[line])[:, :2] @ (cos, sin)) < 5
            late[beside, max(ticks[0] - PULLING_AWAY, 1) : last_red + 1] = True
    return late & enforced


def phase_table(scene: Scene, lines: StopLines) -> Array:
    """Return the phases, uint8 [T, L], of the stop lines that have lights."""
    assert scene.dt == TIME_STEP
    states = scene.signals.state[lines.signal]
    colours = _COLOURS[states]
    turn_on_red = (states == SignalState.STOP) & _turns_right(scene, lines)[:, None]
    enforced = (colours == RED) & ~turn_on_red
    late = _late_greens(scene, lines, colours, enforced)
    shown = np.where(late | (states == SignalState.FLASHING_CAUTION), GREEN, colours)
    shown[states == SignalState.FLASHING_STOP] = RED
    flashing = np.isin(states, [SignalState.FLASHING_STOP, SignalState.FLASHING_CAUTION])
    view = shown << SHOWN_SHIFT | (turn_on_red | flashing) * YIELD
    ticks = np.arange(scene.steps)
    last_seen = np.maximum.accumulate(np.where(colours != DARK, ticks, -MEMORY - 1), axis=1)
    remembered = (colours == DARK) & (ticks - last_seen <= MEMORY)
    view = np.where(remembered, np.take_along_axis(view, last_seen.clip(0), 1) | REMEMBERED, view)
    phases = colours | view | (enforced & ~late) * ENFORCED | turn_on_red * TURN_ON_RED
    return phases.T.astype(np.uint8)


@device_function
def phase_of(bank: Bank, world: World, spec: Spec, light: int) -> int:
    """Return the present phase of one of a world's lights."""
    return int(bank.phases[spec.first_phase + world.tick * spec.lights + light])


@device_function
def shown_colour(phase: int) -> int:
    return (phase & SHOWN) >> SHOWN_SHIFT
