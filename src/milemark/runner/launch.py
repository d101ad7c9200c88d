"""Starting a run and driving DVC through it. The command line and the Prefect flow share this."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import IO, Any

from milemark.base.errors import MilemarkError, TransientError
from milemark.base.progress import TERMINAL_VARIABLE, say
from milemark.execution.executor import worker_count
from milemark.readers.sources import check_exists
from milemark.runner import processes, runs
from milemark.runner.absent_logs import REUSE_VARIABLE, keep_survey
from milemark.runner.create import configure_dvc
from milemark.runner.dvc_repair import recover_dvc
from milemark.runner.graph import read_graph, stages_until
from milemark.runner.moved_imports import check_imports
from milemark.runner.pipeline_files import Update, bring_up_to_date
from milemark.runner.request import NewSettings
from milemark.runner.request import Request as Request
from milemark.settings.params import load_params
from milemark.settings.schema import plain, source_paths
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import OFFLINE
from milemark.tracking.publish import check_reachable, publish, warm_up
from milemark.tracking.records import Journal, Status

POLL_SECONDS = 0.5


def _without_logs(
    workspace: Workspace, params: dict[str, Any], sources: list[Path]
) -> dict[str, str]:
    """The environment that has the survey repeat itself, if the saved sources are not here."""
    saved = load_params(workspace.params)
    unchanged = all(params[key] == saved.get(key, []) for key in ("sources", "validation"))
    for source in sources:
        if unchanged and not source.exists():
            return {REUSE_VARIABLE: str(keep_survey(workspace, source, plain(params)))}
        check_exists(source)
    return {}


class Launch:
    """A run in progress."""

    def __init__(
        self, workspace: Workspace, journal: Journal, stages: list[str], environment: dict[str, str]
    ) -> None:
        self.workspace, self.journal, self.stages = workspace, journal, stages
        self._environment = environment
        self._published: set[tuple[str, Status]] | None = set()

    def repro(
        self, arguments: Sequence[str], echo: Callable[[str], object], *, terminal: bool = False
    ) -> None:
        """Run `dvc repro`, passing on what the stages say. Raises if one fails."""
        environment = (
            os.environ
            | OFFLINE
            | self._environment
            | ({TERMINAL_VARIABLE: "1"} if terminal else {})
        )
        environment[processes.RUN_VARIABLE] = str(self.journal.folder)
        environment["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        environment["SHELL"] = (
            "/bin/sh"  # a login shell's start-up files could put another python first
        )
        complaints: list[str] = []
        recover_dvc(self.workspace)
        with (
            (self.workspace.state / "dvc.log").open("w") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "milemark.runner.dvc_main", "repro", *arguments],
                cwd=self.workspace.root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.PIPE,
            ) as dvc,
        ):
            forward = threading.Thread(
                target=copy_context().run,
                args=(_forward, dvc.stderr, echo, complaints),
                daemon=True,
            )
            forward.start()
            try:
                if not (self.workspace.outputs / self.stages[-1]).exists():
                    warm_up(self.workspace.state)  # there will be news, and DVC starts on one core
                while forward.is_alive():
                    self._publish_news()
                    forward.join(POLL_SECONDS)
            except BaseException:
                _stop(dvc)
                forward.join(POLL_SECONDS * 4)
                raise
        if dvc.returncode:
            raise self._cause(complaints, dvc.returncode)

    def view(self) -> runs.RunView:
        return runs.view(self.workspace, self.journal)

    def _publish_news(self) -> None:
        news = {(name, record.status) for name, record in self.journal.stages().items()}
        if self._published is not None and news != self._published:
            self._published = news if publish(self.workspace.state) else None

    def _cause(self, complaints: list[str], code: int) -> MilemarkError:
        for record in self.journal.stages().values():
            if record.error:
                return (TransientError if record.retryable else MilemarkError)(record.error)
            if record.status is Status.RUNNING and not any(
                "No space left" in line for line in complaints
            ):
                killed = "it was killed, perhaps for lack of memory."
                return TransientError(runs.failure_message(self.workspace, record.stage, killed))
        if code < 0:
            return TransientError(f"DVC was killed by signal {-code}.")
        return MilemarkError("".join(complaints).strip() or f"DVC ended with status {code}.")


def _forward(stream: IO[bytes], echo: Callable[[str], object], complaints: list[str]) -> None:
    """DVC's closing error is held back, because a stage's own says more."""
    for line in io.TextIOWrapper(stream, errors="replace", newline=""):
        if complaints or line.startswith("ERROR: "):
            complaints.append(line)
        elif line.strip():
            echo(line)


def _stop(dvc: "subprocess.Popen[bytes]") -> None:
    """Give DVC a moment to end by itself, as after Ctrl-C. Its stage ends when it does."""
    dvc.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        dvc.wait(2)
    dvc.kill()


@contextmanager
def launch(
    workspace: Workspace,
    request: Request,
    launcher: str,
    *,
    queue: bool = False,
    tell: Callable[[str], object] = say,
) -> Iterator[Launch]:
    """Check everything, save the settings and open a run; close and publish it afterwards.

    If another run is at work here, this one is refused, or with `queue` waits for its turn.
    `tell` is given a line for each edited file and each setting that is saved.
    """
    worker_count()
    with workspace.lock("run", -1 if queue else 0):
        runs.close_abandoned(workspace)
        while runs.open_journal(workspace):  # of a bare DVC, which holds no lock of ours
            if not queue:
                raise workspace.busy()
            time.sleep(POLL_SECONDS)
            runs.close_abandoned(workspace)
        for line in Update(edited=bring_up_to_date(workspace).edited).describe():
            tell(line)
        stages = stages_until(read_graph(workspace), request.until)
        scripts = [workspace.script(stage) for stage in stages]
        check_imports(workspace, filter(Path.exists, scripts))
        configure_dvc(workspace)
        new = NewSettings(workspace, request)
        sources = source_paths([*new.settings.sources, *new.settings.validation], workspace.root)
        environment = _without_logs(workspace, new.params, sources)
        check_reachable(workspace.state)
        for line in new.save():
            tell(line)
        journal = Journal.begin(
            workspace.state, launcher, processes.this_process(), load_params(workspace.params)
        )
        status = Status.INTERRUPTED
        try:
            yield Launch(workspace, journal, stages, environment)
            status = Status.FINISHED
        except Exception:
            status = Status.FAILED
            raise
        finally:
            runs.close_run(workspace, journal, status)
            publish(workspace.state)
