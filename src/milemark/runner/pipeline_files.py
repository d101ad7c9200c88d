"""A workspace's copies of the template's code: dvc.yaml, the stages, the flows and prefect.yaml.

A copy ends with a line that holds the hash of the rest. So any later Milemark, on any machine, can
tell an unedited copy, which it may replace, from the user's work. In dvc.yaml the hash leaves out
the user's own stages, and a second one leaves out `train` too, which they may yet replace.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from milemark.base.files import write_whole
from milemark.base.progress import say
from milemark.runner.outputs import POLICY_STAGE
from milemark.settings.params import load_params
from milemark.settings.templates import Template, template_of
from milemark.store.workspace import Workspace

# The text of dvc.yaml, in which the user's own stages stand beside Milemark's. A stage is the
# user's if the template has none of that name, or if it is a `train` with a command of its own.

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


_SHARED_FILES = ("prefect.yaml", "flows/*.py", "stages/survey.py")
_GRAPH = "dvc.yaml"
_OWN_FILES = (_GRAPH, "stages/*.py")
_STAMP_TEXT = b"# Milemark keeps this file up to date until you edit it. Template: "
_STAMP = re.compile(rb"^# .* Template: ([0-9a-f]{16}(?: [0-9a-f]{16})?)\n?", re.MULTILINE)


@dataclass
class Update:
    """What became of a workspace's pipeline files, by their paths within it."""

    updated: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # kept as they are
    set_aside: dict[str, str] = field(default_factory=dict)  # replaced, and where the edit is now

    def describe(self) -> list[str]:
        lines = []
        if self.updated:
            lines.append(f"Brought up to date: {', '.join(self.updated)}")
        if self.edited:
            lines.append(f"Kept as you edited: {', '.join(self.edited)}")
        for name, backup in self.set_aside.items():
            lines.append(f"Replaced {name}. Your version is now {backup}")
        return lines


def template_home() -> Path:
    """Return the wheel's copy of the template files, or in an editable install the checkout."""
    packaged = Path(__file__).with_name("template")
    return packaged if packaged.exists() else Path(__file__).resolve().parents[3]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read(path: Path) -> tuple[bytes, list[str]]:
    """Return a file's content without its stamp, and the hashes in the stamp."""
    content = path.read_bytes().replace(b"\r\n", b"\n")  # git may have changed the line ends
    stamp = _STAMP.search(content)
    return _STAMP.sub(b"", content), stamp[1].decode().split() if stamp else []


def _matching(folder: Path, patterns: tuple[str, ...]) -> dict[str, Path]:
    paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _template_graph(template: Template) -> bytes:
    return _read(template_home() / template.folder / _GRAPH)[0]


def _wanted_files(workspace: Workspace, template: Template) -> dict[str, bytes]:
    """Return what each pipeline file is to hold: the template's, with the user's own stages."""
    home = template_home()
    paths = _matching(home, _SHARED_FILES) | _matching(home / template.folder, _OWN_FILES)
    files = {name: _read(path)[0] for name, path in paths.items()}
    if workspace.graph.exists():
        files[_GRAPH] = with_own_stages(files[_GRAPH], _read(workspace.graph)[0])
    return files


def _digests(name: str, content: bytes, template: Template) -> list[str]:
    if name != _GRAPH:
        return [_digest(content)]
    graph = _template_graph(template)
    return [_digest(milemarks_part(content, graph, with_train=own)) for own in (True, False)]


def _is_unedited(name: str, path: Path, template: Template) -> bool:
    content, stamps = _read(path)
    return _digests(name, content, template)[0] in stamps


def _write_copy(workspace: Workspace, name: str, content: bytes, template: Template) -> None:
    stamp = _STAMP_TEXT + " ".join(_digests(name, content, template)).encode() + b"\n"
    write_whole((workspace.root / name).resolve(), content + stamp)


def _set_aside(path: Path) -> Path:
    names = (f"{path.name}.edited{number if number > 1 else ''}" for number in count(1))
    return path.rename(next(path.parent / n for n in names if not (path.parent / n).exists()))


def edited_files(workspace: Workspace, template: Template) -> list[str]:
    """List the template's files that are here, and hold something that Milemark did not write."""
    edited = []
    for name, content in _wanted_files(workspace, template).items():
        path = workspace.root / name
        if path.exists() and _read(path)[0] != content and not _is_unedited(name, path, template):
            edited.append(name)
    return edited


def _predates_stamps(workspace: Workspace) -> bool:
    """Tell whether this is a workspace of 0.1.0, in which no file shows whether it was edited."""
    paths = _matching(workspace.root, _SHARED_FILES + _OWN_FILES).values()
    if not workspace.exists() or any(_read(path)[1] for path in paths):
        return False
    return "version" not in load_params(workspace.params, keep_comments=True)


def copy_template(
    workspace: Workspace, template: Template, *, add_missing: bool, replace_edited: bool = False
) -> Update:
    """Bring the unedited pipeline files up to the template."""
    update = Update()
    if workspace.root == template_home():
        return update
    replace_edited = replace_edited or _predates_stamps(workspace)
    files = _wanted_files(workspace, template)
    edited = edited_files(workspace, template)
    for name, path in _matching(workspace.root, _SHARED_FILES + _OWN_FILES).items():
        if name in edited and replace_edited:
            update.set_aside[name] = _set_aside(path).relative_to(workspace.root).as_posix()
            _write_copy(workspace, name, files[name], template)
        elif name in edited:
            update.edited.append(name)
        elif name in files and _read(path)[0] != files[name]:
            _write_copy(workspace, name, files[name], template)
            update.updated.append(name)
    # A file that the user removed stays away, unless a newer template may need it.
    if add_missing or update.updated:
        for name, content in files.items():
            if not (workspace.root / name).exists():
                _write_copy(workspace, name, content, template)
    return update


def bring_up_to_date(workspace: Workspace) -> Update:
    """Update the unedited pipeline files of an existing workspace, and say which."""
    template = template_of(load_params(workspace.params))
    update = copy_template(workspace, template, add_missing=False)
    for line in replace(update, edited=[]).describe():
        say(line)
    return update
