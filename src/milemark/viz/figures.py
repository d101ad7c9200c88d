"""How each score is labelled and written, on the page and in the terminal."""

from typing import NamedTuple


class Figure(NamedTuple):
    label: str
    form: str

    def show(self, value: float | None) -> str:
        return "unavailable" if value is None else format(value, self.form)


FIGURES = {
    "success": Figure("success", ".1%"),
    "goal": Figure("goal", ".1%"),
    "collision": Figure("collision", ".1%"),
    "offroad": Figure("off-road", ".1%"),
    "red_light": Figure("ran a red light", ".1%"),
    "ade": Figure("ADE m", ".2f"),
    "ade_successful": Figure("ADE of successes m", ".2f"),
    "arrival": Figure("arrival after the log's s", "+.2f"),
    "acceleration": Figure("mean |acc.| m/s2", ".2f"),
    "speed_distance": Figure("speed distribution's distance m/s", ".2f"),
    "acceleration_distance": Figure("acceleration distribution's distance m/s2", ".2f"),
    "score": Figure("score", ".3f"),
    "no_at_fault_collision": Figure("x no at-fault collision", ".3f"),
    "drivable_area": Figure("x drivable area", ".3f"),
    "making_progress": Figure("x making progress", ".3f"),
    "driving_direction": Figure("x driving direction", ".3f"),
    "progress": Figure("+ progress", ".3f"),
    "time_to_collision": Figure("+ time to collision", ".3f"),
    "speed_limit": Figure("+ speed limit", ".3f"),
    "comfort": Figure("+ comfort", ".3f"),
}
