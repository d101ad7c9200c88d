"""Making text from a file safe to show."""

import re

# Controls, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escaped(text: str) -> str:
    """Return the text with its control characters spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
