"""Ending our own processes without delay."""

import atexit
import gc


def skip_last_collection() -> None:
    """With MLflow, DVC or Numba loaded, Python's hunt for cycles at exit takes up to a second."""
    atexit.register(gc.freeze)
