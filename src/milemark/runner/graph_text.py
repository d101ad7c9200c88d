"""The text of dvc.yaml, in which the user's own stages stand beside Milemark's.

A stage is the user's if the template has none of that name, or if it is a `train` with a command
of its own.
"""

import re

from milemark.runner.older_outputs import POLICY_STAGE

_TRAIN, _ROLLOUT = POLICY_STAGE.encode(), b"rollout"
_ASIDE = rb"(?: *(?:#.*)?\n)*"  # blank lines and comments
_STAGES = re.compile(rb"^stages:.*\n", re.MULTILINE)
_STAGE = re.compile(_ASIDE + rb"  ([^\s#][^:\n]*):.*\n(?:" + _ASIDE + rb"   +[^\s#].*\n)*")


def _split(text: bytes) -> tuple[bytes, dict[bytes, bytes], bytes]:
    """Return what comes before the stages, each one's lines by its name, and what comes after."""
    text = text.rstrip() + b"\n"
    start = place = found.end() if (found := _STAGES.search(text)) else len(text)
    stages: dict[bytes, bytes] = {}
    while (stage := _STAGE.match(text, place)) and stage[1] not in stages:
        stages[stage[1]], place = stage[0], stage.end()
    return text[:start], stages, re.sub(rb"\A\n+", b"\n", text[place:])


def own_stages(text: bytes, template: bytes) -> dict[bytes, bytes]:
    """Return the lines of the user's stages, by name. Another project's dvc.yaml has none."""
    known, stages = _split(template)[1], _split(text)[1]
    return {
        name: lines
        for name, lines in (stages.items() if b"survey" in stages else ())
        if name not in known or (name == _TRAIN and b"cmd: python stages/train.py\n" not in lines)
    }


def milemarks_part(text: bytes, template: bytes, *, with_train: bool = True) -> bytes:
    """Return the text without the user's stages, and without blank lines between the others."""
    before, stages, after = _split(text)
    left_out = [*own_stages(text, template), *[_TRAIN] * (not with_train)]
    kept = (lines.lstrip(b"\n") for name, lines in stages.items() if name not in left_out)
    return before + b"".join(kept) + after


def with_own_stages(template: bytes, text: bytes) -> bytes:
    """Return the template with the user's stages from `text`: `text` itself, if it is just that.

    If `train` is the user's and no stage of theirs reads the rollouts, those are left out.
    """
    own = own_stages(text, template)
    before, stages, after = _split(template)
    if _TRAIN in own and not any(b"outputs/rollout" in lines for lines in own.values()):
        stages.pop(_ROLLOUT, None)
        mention = re.compile(rb"^ *- outputs/rollout/.*\n", re.MULTILINE)
        before, after = mention.sub(b"", before), mention.sub(b"", after)
        stages = {name: mention.sub(b"", lines) for name, lines in stages.items()}
    merged = before + b"".join((stages | own).values()) + after
    is_same = milemarks_part(merged, template) == milemarks_part(text, template)
    return text if is_same else merged
