"""MLflow, imported with the switches that it reads at that moment."""

import logging
import os

from milemark.tracking.addresses import OFFLINE

os.environ.update(OFFLINE)
# By default it waits minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

import mlflow
from mlflow import entities

logging.getLogger("mlflow").setLevel(logging.WARNING)
# It prints the traceback of each database error that it then raises, such as a full disk.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)

__all__ = ["entities", "mlflow"]
