"""Numbers, points and references in CommonRoad's XML."""

import re

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.problems import malformed, parsing
from milemark.readers.xml_files import Element, texts_at

_X = texts_at("point/x")
_Y = texts_at("point/y")
_WHOLE = re.compile(r"\s*(-?[0-9]{1,18})(\.0*)?\s*")


def word(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def number(element: Element, tag: str, default: float | None = None) -> float:
    text = element.findtext(tag)
    if text is None:
        if default is None:
            raise malformed(f"a <{element.tag}> has no {tag}")
        return default
    try:
        return float(text)
    except ValueError as error:
        raise malformed(f"the {tag} of a <{element.tag}> is {text[:40]!r}") from error


def whole_number(text: str | None, what: str) -> int:
    if not (match := _WHOLE.fullmatch(text or "")):
        raise malformed(f"{what} is {text!r}, not a whole number")
    return int(match[1])


def points(element: Element) -> Array:
    """Return an element's own points [n, 2], of which there must be two or more."""
    x = _X(element)
    if len(x) < 2:
        raise malformed(f"a <{element.tag}> has fewer than two points")
    with parsing(f"a point of a <{element.tag}>", ValueError):
        return np.column_stack([np.array(x, float), np.array(_Y(element), float)])


def id_of(element: Element) -> int:
    return whole_number(element.get("id"), f"the id of a <{element.tag}>")


def refs(element: Element, path: str) -> list[int]:
    return [whole_number(ref.get("ref"), f"a <{ref.tag}>") for ref in element.findall(path)]
