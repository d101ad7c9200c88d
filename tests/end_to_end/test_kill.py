import os
import random
import signal
import subprocess
import time
from contextlib import suppress

from support.commands import BIN, environment, milemark, query
from support.stages import contents

KILLS = int(os.environ.get("KILLS", 6))  # raise it for a longer hunt


def test_kills_at_random_moments_leave_no_trace_in_the_outputs(tmp_path, demo_folder):
    words = ["run", str(demo_folder), "--until", "filter"]
    for name in ("calm", "killed"):
        milemark("init", name, cwd=tmp_path)
    started = time.monotonic()
    milemark(*words, cwd=tmp_path / "calm")
    seconds, draws = time.monotonic() - started, random.Random(0)
    options = {"cwd": tmp_path / "killed", "env": environment(), "start_new_session": True}
    for number in range(KILLS):
        # A new setting each time, so that there is always work to be killed in.
        change = ["--set", f"cache.anchor_step={number}"]
        with subprocess.Popen(
            [BIN / "milemark", *words, *change], stderr=subprocess.PIPE, **options
        ) as run:
            with suppress(subprocess.TimeoutExpired):
                assert run.wait(draws.uniform(0.05, 0.7) * seconds) == 0, run.stderr.read()
            with suppress(ProcessLookupError):
                (os.killpg if number % 2 else os.kill)(run.pid, signal.SIGKILL)
    milemark(*words, "--set", "cache.anchor_step=10", cwd=tmp_path / "killed")
    assert contents(tmp_path / "killed/outputs") == contents(tmp_path / "calm/outputs")
    assert query(tmp_path / "killed", "select * from runs where status = 'running'") == []
    assert (
        query(tmp_path / "killed", "select * from runs where status = 'RUNNING'", "mlflow.db") == []
    )
