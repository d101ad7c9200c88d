"""The stored files of the released workspaces, for tests of single formats."""

import tarfile
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "released"
_PARTS = ("outputs", ".milemark/checkpoints", ".milemark/demo")


def frozen_files(template, folder):
    """Unpack a released workspace's outputs, checkpoints and demo logs. Returns its root."""
    wanted = tuple(f"{template}/{part}/" for part in _PARTS)
    with tarfile.open(RELEASED / f"{template}-v1.tar.xz") as archive:
        members = [member for member in archive if member.name.startswith(wanted)]
        archive.extractall(folder, members, filter="tar")
    return folder / template
