"""Ending our own processes without delay."""

import atexit
import gc


def skip_last_collection() -> None:
    """Skip Python's hunt for cycles at exit, which takes a second with MLflow, DVC or Numba."""
    atexit.register(gc.freeze)
