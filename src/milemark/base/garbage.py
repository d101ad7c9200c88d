"""Sparing our own processes most of Python's full hunts for cycles."""

import atexit
import gc

FULL_COLLECTION_EVERY = 200  # collections of the middle generation; Python's own is 10


def collect_seldom() -> None:
    """Make full collections rare, and skip the one at exit. Young cycles are freed as before.

    Large libraries and Numba's compiler make millions of objects that last, and going through
    them again and again takes a tenth of a short command.
    """
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_EVERY)
    atexit.register(gc.freeze)
