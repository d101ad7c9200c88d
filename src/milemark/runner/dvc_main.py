"""DVC as a launcher starts it: it ends with the launcher, however that ends."""

import os
import sys
from pathlib import Path

from milemark.base.exiting import skip_last_collection
from milemark.runner.processes import RUN_VARIABLE, exit_with
from milemark.tracking.records import Journal

if __name__ == "__main__":
    exit_with(Journal(Path(os.environ[RUN_VARIABLE])).run().owner)
    skip_last_collection()
    from dvc.cli import main

    sys.exit(main(sys.argv[1:]))
