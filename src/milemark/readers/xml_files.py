"""XML files: telling their kind from their first element, and parsing them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from lxml import etree

from milemark.ledger.reasons import Reason
from milemark.readers.listing import GZIP_ERRORS, HEAD_BYTES, LogFile
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, malformed
from milemark.readers.protocol import Reader
from milemark.readers.sources import printable

Element = Any  # lxml's

_OPTIONS = {
    "resolve_entities": False,  # so a file can name no other file or address
    "no_network": True,
    "remove_blank_text": True,
    "remove_comments": True,
    "remove_pis": True,
    "collect_ids": False,
}


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _narrow(content: bytes) -> bytes:
    """Return UTF-8 or UTF-16 markup in a form that can be searched for ASCII."""
    return content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def has_root(log: LogFile, name: str) -> bool:
    """Tell whether a file is XML whose first element has this name, however far in that lies."""
    head = _narrow(log.head)
    if not head.startswith(b"<"):
        return False
    parser = etree.XMLPullParser(["start"], **_OPTIONS)
    with suppress(etree.LxmlError, *GZIP_ERRORS), log.open() as file:
        while file.tell() < MAX_SCENE_BYTES and (chunk := file.read(HEAD_BYTES)):
            parser.feed(chunk)
            for _, root in parser.read_events():
                return _local(root.tag) == name
    return f"<{name}".encode() in head  # a damaged file of that kind


def parse(content: bytes, name: str) -> Element:
    """Return the root element, which must have this name. Tags lose the root's namespace."""
    try:
        root = etree.fromstring(content.lstrip(), etree.XMLParser(**_OPTIONS))
    except etree.LxmlError as error:
        is_begun = name.encode() in _narrow(content)
        is_ended = re.search(rf"</(\w+:)?{name}>".encode(), _narrow(content[-HEAD_BYTES:]))
        reason = Reason.TRUNCATED if is_begun and not is_ended else Reason.MALFORMED
        raise BadInput(reason, f"it is not valid XML: {error}") from error
    if root.tag.startswith("{"):
        for element in root.iter(etree.Element):
            element.tag = _local(element.tag)
    if root.tag != name:
        raise malformed(f"its first element is <{root.tag[:40]}>, not <{name}>")
    return root


def texts_at(path: str) -> Any:
    """Return a function from an element to the texts at an XPath, found without Python's help."""
    return etree.XPath(f"{path}/text()", smart_strings=False)


class XmlMapReader(Reader):
    root: str  # the name of the format's first element

    def name_key(self, file_name: str) -> str:
        """A map seldom names itself, so a file with the format's suffix lends it its name."""
        stem = Path(file_name.removesuffix(".gz")).stem
        return printable(stem) if self.promises(file_name) else ""

    def recognises(self, log: LogFile) -> bool:
        return self.promises(log.path.name) or has_root(log, self.root)
