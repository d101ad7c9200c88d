"""The demo's time and peak memory in a new workspace, and those of a run with nothing to do."""

import os
import tempfile
from pathlib import Path

from benchmarks import commands


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = temporary  # so the kernels are compiled, as on a first run
        commands.milemark("init", "demo", cwd=Path(temporary))
        for name in ("first", "second"):
            cost = commands.milemark("run", cwd=Path(temporary, "demo"))
            print(
                f"{name} run: {cost.seconds:.1f} s, {cost.processor_seconds:.1f} s of processor "
                f"time, {cost.peak_megabytes:,.0f} MB"
            )


if __name__ == "__main__":
    main()
