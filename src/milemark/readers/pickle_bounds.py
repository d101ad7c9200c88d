"""A pass over a pickle's opcodes that finds what would hurt the unpickler itself.

Without naming anything, a few bytes can have it reserve gigabytes for a string or for its memo, or
hash a tuple so deep or so repeated that it overflows the C stack or never ends.
"""

import pickletools

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import compiled
from milemark.ledger.reasons import Reason
from milemark.readers.problems import BadInput, malformed

MAX_OPCODES = 20_000_000
MAX_TUPLE_ITEMS = 20_000  # in a tuple, with those of the tuples within it

_SOUND, _CUT_OFF, _GARBLED, _TOO_LARGE = range(4)
# What an opcode does, beyond taking items off the stack and putting new ones on it.
_UNKNOWN, _PLAIN, _MARK, _TUPLE, _PUT, _MEMOIZE, _GET, _DUP, _STOP = range(9)
_ACTIONS = {
    "MARK": _MARK,
    "MEMOIZE": _MEMOIZE,
    "DUP": _DUP,
    "STOP": _STOP,
    **dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), _TUPLE),
    **dict.fromkeys(("BINPUT", "LONG_BINPUT"), _PUT),
    **dict.fromkeys(("BINGET", "LONG_BINGET"), _GET),
    # Protocol 0's memo, and objects from outside the pickle.
    **dict.fromkeys(("PUT", "GET", "PERSID", "BINPERSID", "EXT1", "EXT2", "EXT4"), _UNKNOWN),
    **dict.fromkeys(("NEXT_BUFFER", "READONLY_BUFFER", "POP_MARK", "POP"), _UNKNOWN),
}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


def _opcode_table() -> Array:
    """Return [256, 7]; the columns are unpacked at the top of `_scan`'s loop."""
    table = np.zeros((256, 7), np.int64)
    for opcode in pickletools.opcodes:
        size = opcode.arg.n if opcode.arg else 0
        to_mark = pickletools.markobject in opcode.stack_before
        table[ord(opcode.code)] = (
            _ACTIONS.get(opcode.name, _PLAIN),
            _LENGTH_BYTES.get(size, max(size, 0)),
            size in _LENGTH_BYTES,
            (size == pickletools.UP_TO_NEWLINE) * (1 + (opcode.name in ("GLOBAL", "INST"))),
            to_mark,
            len(opcode.stack_before) - 2 * to_mark,
            len(opcode.stack_after),
        )
    return table


_OPCODES = _opcode_table()


@compiled
def _scan(data: Array, table: Array, stack: Array, memo: Array) -> int:
    """Follow the stack, on which a mark is 0, a tuple is its count of items and all else is 1."""
    at = 0
    top = 0
    remembered = 0
    for _ in range(len(stack) - 2):
        if at >= len(data):
            return _CUT_OFF
        code = data[at]
        action = table[code, 0]
        width = table[code, 1]  # bytes of its argument
        is_length = table[code, 2]  # whether as many bytes follow
        lines = table[code, 3]  # of text that follow
        to_mark = table[code, 4]  # whether it takes all items down to a mark
        pops = table[code, 5]
        pushes = table[code, 6]
        at += 1 + width
        if at > len(data):
            return _CUT_OFF
        argument = 0
        for byte in range(width):
            argument = argument << 8 | data[at - 1 - byte]
        if is_length:
            if not 0 <= argument <= len(data) - at:
                return _CUT_OFF
            at += argument
        while lines and at < len(data):
            lines -= data[at] == 10
            at += 1

        items = 1
        if action == _STOP:
            return _SOUND
        if action == _UNKNOWN or (top == 0 and action in (_PUT, _MEMOIZE, _DUP)):
            return _GARBLED
        if action in (_PUT, _MEMOIZE):
            if action == _PUT and argument != remembered:  # a pickler numbers its memo in order
                return _GARBLED
            memo[remembered] = stack[top - 1]
            remembered += 1
            continue
        if action == _DUP:
            stack[top] = stack[top - 1]
            top += 1
            continue
        if to_mark:
            while top and stack[top - 1]:
                top -= 1
                items += stack[top]
            pops += 1
        if pops > top:
            return _GARBLED
        for _ in range(pops):
            top -= 1
            items += stack[top]
        if action == _GET:
            if argument >= remembered:
                return _GARBLED
            stack[top] = memo[argument]
        elif action == _TUPLE:
            if items > MAX_TUPLE_ITEMS:
                return _TOO_LARGE
            stack[top] = items
        elif not pops or stack[top] == 0:
            stack[top] = action != _MARK
        # Otherwise the result counts as its first operand, which may be what is left in place.
        top += pushes
    return _TOO_LARGE


def check_bounds(content: bytes) -> None:
    """Raise unless a pickle is whole, and has none of the forms that exhaust the unpickler."""
    room = min(len(content), MAX_OPCODES) + 3  # pages that are never written cost nothing
    data = np.frombuffer(content, np.uint8)
    verdict = _scan(data, _OPCODES, np.empty(room, np.int32), np.empty(room, np.int32))
    if verdict == _CUT_OFF:
        raise BadInput(Reason.TRUNCATED, f"the pickle is cut off after {len(content):,} bytes")
    if verdict == _GARBLED:
        raise malformed("it is not a sound pickle of protocol 2 or later")
    if verdict == _TOO_LARGE:
        detail = f"over {MAX_OPCODES:,} opcodes, or a tuple of over {MAX_TUPLE_ITEMS:,} items"
        raise BadInput(Reason.TOO_LARGE, f"the pickle has {detail}")
