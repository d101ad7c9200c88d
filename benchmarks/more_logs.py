"""Adding some logs and going on from the champion, beside a fresh run on all of them.

    python -m benchmarks.more_logs TRAIN VALIDATION FOLDER

TRAIN has a log in each file. Of every 107, 7 are kept back until the first run has its champion.
"""

import argparse
from pathlib import Path

from benchmarks.workspaces import CHAMPION, Done, command, first_run, scores_of
from milemark.base.files import link_or_copy
from milemark.base.hashing import rank_of

ADDED = 0.07  # of the first run's logs


def report(name: str, done: Done, folder: Path) -> None:
    print(f"{name}: {done.seconds} s, {done.cpu_seconds} s of CPU; {scores_of(folder)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "validation", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    files = sorted(filter(Path.is_file, given.train.iterdir()), key=lambda file: rank_of(file.name))
    first = round(len(files) / (1 + ADDED))
    logs, going_on, fresh = (given.folder / name for name in ("logs", "going-on", "fresh"))
    logs.mkdir(parents=True)

    for file in files[:first]:
        link_or_copy(file, logs / file.name)
    report(f"{first} logs", first_run(going_on, logs, given.validation, given.set), going_on)
    for file in files[first:]:
        link_or_copy(file, logs / file.name)
    added = command(going_on, "run", f"--set=train.start_from={CHAMPION}")
    report(f"{len(files) - first} more, going on", added, going_on)
    anew = first_run(fresh, logs, given.validation, given.set)
    report(f"{len(files)} logs, fresh", anew, fresh)
    print(f"Going on takes {added.seconds / anew.seconds:.0%} of the fresh run's time.")


if __name__ == "__main__":
    main()
