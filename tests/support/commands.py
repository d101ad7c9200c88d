"""Running commands as a user does."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
from typer.testing import CliRunner

from milemark.cli.main import app

BIN = Path(sys.executable).parent
TINY = ["demo.scenes=4", "train.cloning.updates=5", "rollout.episodes_per_track=1"]
TINY += ["train.ppo.steps=1000", "train.ppo.scenes=4", "train.ppo.replay_worlds=4"]
TINY += ["train.ppo.generated_worlds=2", "train.ppo.horizon=4", "evaluate.endurance_worlds=1"]
TINY += ["evaluate.search_agents=0"]
SET_TINY = [word for setting in TINY for word in ("--set", setting)]


def environment(extra=None):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (extra or {})


def command(program, *arguments, cwd, env=None, ok=True):
    words = [BIN / program, *map(str, arguments)]
    done = subprocess.run(
        words, cwd=cwd, env=environment(env), capture_output=True, text=True, timeout=400
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done


def milemark(*arguments, **options):
    return command("milemark", *arguments, **options)


def ledger(folder, **options):
    return json.loads(milemark("ledger", "--json", cwd=folder, **options).stdout)


def query(folder, statement, database="milemark.db"):
    with closing(sqlite3.connect(folder / ".milemark" / database)) as connection:
        return connection.execute(statement).fetchall()


def stages_that_ran(folder):
    """In the last run, by the SQL records."""
    last = "select id from runs order by started desc limit 1"
    ran = f"select stage from stage_runs where run_id = ({last}) and status != 'up_to_date'"
    return [stage for (stage,) in query(folder, f"{ran} order by started")]


def all_ended(processes):
    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def output_of(*words):
    """Run a command in this process, and return what it prints."""
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout
