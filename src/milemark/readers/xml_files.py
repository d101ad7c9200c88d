"""XML files: telling their kind from their first element, and parsing them."""

from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from milemark.ledger.reasons import Reason
from milemark.readers.problems import BadInput

_CUT_OFF = ("no element found", "unclosed token")
_PARSE_ERRORS = (ElementTree.ParseError, LookupError, ValueError)  # the last two, of encodings


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def root_name(file: BinaryIO) -> str:
    """Return the name of the first element, however far in it lies; empty if this is not XML."""
    try:
        _, root = next(ElementTree.iterparse(file, ["start"]))
    except _PARSE_ERRORS:
        return ""
    return _local(root.tag)


def parse(content: bytes) -> Element:
    """Return the root element. If it is in a namespace, all tags lose theirs."""
    try:
        root = ElementTree.fromstring(content)
    except _PARSE_ERRORS as error:
        reason = Reason.TRUNCATED if str(error).startswith(_CUT_OFF) else Reason.MALFORMED
        raise BadInput(reason, f"it is not valid XML: {error}") from error
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = _local(element.tag)
    return root
