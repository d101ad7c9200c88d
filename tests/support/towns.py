"""Small OpenDRIVE maps."""


def _road(name, y, length):
    lane = '<lane id="{}" type="driving"><width sOffset="0" a="{}" b="0" c="0" d="0"/></lane>'
    width = 1.6 if name == "narrow" else 4
    return f"""<road id="{name}" length="{length}"><planView>
    <geometry s="0" x="0" y="{y}" hdg="0" length="{length}"><line/></geometry></planView>
    <lanes><laneSection s="0"><left>{lane.format(1, 4)}</left>
    <right>{lane.format(-1, width)}</right></laneSection></lanes></road>"""


def write_town(path, length=200):
    """Two two-way roads. Of their four lanes, one is too narrow for a car."""
    path.parent.mkdir(exist_ok=True)
    roads = _road("wide", 0, length) + _road("narrow", 50, length)
    path.write_text(f"<OpenDRIVE><header/>{roads}</OpenDRIVE>")
    return path
