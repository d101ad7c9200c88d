"""DVC as a launcher starts it: it ends with the launcher, however that ends.

The stages share its standard error. So that the launcher can tell DVC's own text from theirs, that
comes last, after a marking line.
"""

import io
import os
import sys
from contextlib import redirect_stderr
from pathlib import Path

from milemark.base.garbage import collect_seldom
from milemark.runner.processes import DVC_SPEAKS, RUN_VARIABLE, exit_with
from milemark.tracking.records import Journal

if __name__ == "__main__":
    exit_with(Journal(Path(os.environ[RUN_VARIABLE])).run().owner)
    collect_seldom()
    own_text = io.StringIO()
    try:
        with redirect_stderr(own_text):
            from dvc.cli import main

            sys.exit(main(sys.argv[1:]))
    finally:
        sys.stderr.write(f"\n{DVC_SPEAKS}{own_text.getvalue()}")
