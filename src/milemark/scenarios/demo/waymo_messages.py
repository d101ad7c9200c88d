"""The parts of Waymo's `Scenario` message that the demo writes."""

from milemark.readers.encoding import Field, message_classes

WAYMO = message_classes(
    "waymo",
    {
        "Point": {"x": Field(1, "double"), "y": Field(2, "double"), "z": Field(3, "double")},
        "State": {
            "x": Field(2, "double"),
            "y": Field(3, "double"),
            "z": Field(4, "double"),
            "length": Field(5, "float"),
            "width": Field(6, "float"),
            "height": Field(7, "float"),
            "heading": Field(8, "float"),
            "vx": Field(9, "float"),
            "vy": Field(10, "float"),
            "valid": Field(11, "bool"),
        },
        "Track": {
            "id": Field(1, "int32"),
            "kind": Field(2, "int32"),
            "states": Field(3, "State", repeated=True),
        },
        "Light": {
            "lane": Field(1, "int64"),
            "state": Field(2, "int32"),
            "stop_point": Field(3, "Point"),
        },
        "Lights": {"lights": Field(1, "Light", repeated=True)},
        "Neighbour": {"id": Field(1, "int64")},
        "Lane": {
            "speed_limit_mph": Field(1, "double"),
            "subtype": Field(2, "int32"),
            "points": Field(8, "Point", repeated=True),
            "entries": Field(9, "int64", repeated=True, packed=True),
            "exits": Field(10, "int64", repeated=True, packed=True),
            "left": Field(11, "Neighbour", repeated=True),
            "right": Field(12, "Neighbour", repeated=True),
        },
        "Line": {"subtype": Field(1, "int32"), "points": Field(2, "Point", repeated=True)},
        "Sign": {"points": Field(2, "Point", repeated=True)},  # there is always one
        "Area": {"points": Field(1, "Point", repeated=True)},
        # Besides its id, a feature has the one field that is named after its `MapKind`.
        "MapFeature": {
            "id": Field(1, "int64"),
            "lane": Field(3, "Lane"),
            "road_line": Field(4, "Line"),
            "road_edge": Field(5, "Line"),
            "stop_sign": Field(7, "Sign"),
            "crosswalk": Field(8, "Area"),
            "speed_bump": Field(9, "Area"),
            "driveway": Field(10, "Area"),
        },
        "Scenario": {
            "timestamps": Field(1, "double", repeated=True),
            "tracks": Field(2, "Track", repeated=True),
            "id": Field(5, "string"),
            "ego": Field(6, "int32"),
            "lights_by_step": Field(7, "Lights", repeated=True),
            "map_features": Field(8, "MapFeature", repeated=True),
            "current_step": Field(10, "int32"),
        },
    },
)
