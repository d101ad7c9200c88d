"""The manoeuvre tags of tracks, each with its rule in words. `tagging.py` applies the rules."""

from collections.abc import Iterable

from milemark.base.errors import SettingError

TAGS = {
    "straight": "Its heading changes by 45 degrees at most",
    "left": "It turns left by 45 to 150 degrees",
    "right": "It turns right by 45 to 150 degrees",
    "u_turn": "It turns by over 150 degrees",
    "unprotected_left": "It turns left across an oncoming vehicle's way, with no green arrow",
    "lane_change": "It moves from one lane's centre to that of the lane beside it",
    "cut_in": "Another vehicle changes into its lane, within 25 m ahead",
    "lead_brakes": "The vehicle that it follows loses 3 m/s within 2 s",
    "stops_at_light": "It comes to a stand before a red or amber light",
    "starts_at_light": "It pulls away from a stand before a light that shows green",
    "near_pedestrian": "It moves within 6 m of a pedestrian",
    "high_speed": "It goes over 20 m/s",
}


def check_tags(setting: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in TAGS:
            raise SettingError(f"{setting} names {name!r}, but the tags are {', '.join(TAGS)}.")
