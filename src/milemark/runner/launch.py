"""Starting a run and driving DVC through it. The command line and the Prefect flow share this."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from milemark.base.errors import DISK_IS_FULL, MilemarkError, TransientError
from milemark.base.progress import TERMINAL_VARIABLE, say
from milemark.execution.executor import worker_count
from milemark.readers.sources import check_exists, is_absent
from milemark.runner import processes, runs
from milemark.runner.compile_ahead import compiling_ahead
from milemark.runner.create import configure_dvc
from milemark.runner.dvc_store import purge_damaged, recover_dvc
from milemark.runner.graph import read_graph, stages_until
from milemark.runner.outputs import force_stage, prepare_outputs, refuse_sources_in_outputs
from milemark.runner.pipeline_files import Update, bring_up_to_date
from milemark.runner.processes import REUSE_VARIABLE
from milemark.runner.request import NewSettings, Request
from milemark.settings.saved import describe_temporary, undo_temporary
from milemark.settings.schema import plain
from milemark.settings.templates import template_of
from milemark.store.outputs import has_output, is_intact
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import OFFLINE
from milemark.tracking.publish import check_reachable, publish, send, warm_up
from milemark.tracking.records import Journal, Status

POLL_SECONDS = 0.5

Tell = Callable[[str], object]  # takes a line for the user


def _check_sources(workspace: Workspace, new: NewSettings, request: Request) -> dict[str, str]:
    """Return the environment that has the survey repeat itself, if saved sources are not here."""
    missing = [source for source in new.sources if is_absent(source)]
    if missing and not new.changes_sources:
        from milemark.runner.absent_logs import keep_survey  # spares other runs PyArrow's import

        kept = keep_survey(workspace, missing[0], plain(new.params), request.force)
        return {REUSE_VARIABLE: str(kept)}
    for source in new.sources if new.changes_sources else ():
        check_exists(source)
    return {}


def _stages_to_run(workspace: Workspace, request: Request) -> list[str]:
    graph = read_graph(workspace)
    stages = stages_until(graph, request.until)
    for stage in request.force:
        stages_until(graph, stage)  # refuses an unknown name
        if stage not in stages:
            raise MilemarkError(f"--force names {stage}, but --until stops before it.")
    return stages


@dataclass
class _Heard:
    """What the standard error of DVC and its stages has told of a failure."""

    complaints: list[str] = field(default_factory=list)  # the lines of DVC's closing error
    disk_is_full: bool = False  # a stage said so, as it could not record its own error


class Launch:
    """A run in progress."""

    def __init__(
        self, workspace: Workspace, journal: Journal, stages: list[str], environment: dict[str, str]
    ) -> None:
        self.workspace = workspace
        self.journal = journal
        self.stages = stages
        self._environment = environment
        self._news: set[tuple[str, Status, int]] = set()
        self._unsent: set[Path] = set()  # journals that are not tried again until the run ends

    def repro(self, arguments: Sequence[str], echo: Tell, *, terminal: bool = False) -> None:
        """Run `dvc repro`, passing on what the stages say. Raises if one fails."""
        for _ in range(len(self.stages) + 1):  # each pass may meet damage in a later stage
            lock = self._lock_content()
            failure = self._run_dvc(arguments, echo, terminal)
            did_nothing = not failure and self._lock_content() == lock
            # DVC may have restored damaged objects, or a stage may have met a bad shard.
            if did_nothing or not purge_damaged(self.workspace):
                break
            self._prepare_retry()
            arguments = [word for word in arguments if word != "--single-item"]
        else:
            failure = MilemarkError("Outputs are damaged as soon as they are made. Check the disk.")
        if failure:
            raise failure

    def _prepare_retry(self) -> None:
        if REUSE_VARIABLE in self._environment and not is_intact(self.workspace.outputs / "cache"):
            raise MilemarkError("The cache is damaged, and its logs are not here. Try `dvc pull`.")
        for record in self.journal.stages().values():
            if record.retryable:
                self.journal.drop_stage(record.stage)

    def _lock_content(self) -> bytes:
        lock = self.workspace.dvc_lock
        return lock.read_bytes() if lock.exists() else b""

    def _run_dvc(
        self, arguments: Sequence[str], echo: Tell, terminal: bool
    ) -> MilemarkError | None:
        environment = os.environ | OFFLINE | self._environment
        if terminal:
            environment[TERMINAL_VARIABLE] = "1"
        environment[processes.RUN_VARIABLE] = str(self.journal.folder)
        environment["PATH"] = processes.path_with_our_python()
        # A login shell's start-up files could put another python first.
        environment["SHELL"] = "/bin/sh"
        heard = _Heard()
        recover_dvc(self.workspace)
        with (
            # Ctrl-C reaches only the main thread. There it could leave MLflow half imported.
            ThreadPoolExecutor(1) as publisher,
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
                args=(_forward, dvc.stderr, echo, heard),
                daemon=True,
            )
            forward.start()
            try:
                if not has_output(self.workspace.outputs / self.stages[-1]):
                    # There will be news, and DVC starts on one core.
                    publisher.submit(warm_up, self.workspace.state).result()
                while forward.is_alive():
                    publisher.submit(self._publish_news).result()
                    forward.join(POLL_SECONDS)
            except BaseException:
                _stop(dvc)
                forward.join(POLL_SECONDS * 4)
                raise
        return self._cause(heard, dvc.returncode) if dvc.returncode else None

    def view(self) -> runs.RunView:
        return runs.view(self.workspace, self.journal)

    def _publish_news(self) -> None:
        news = {
            (name, record.status, sum(map(len, record.summary.curves.values())))
            for name, record in self.journal.stages().items()
        }
        if news != self._news:
            self._news = news
            self._unsent.update(send(self.workspace.state, skip=self._unsent))

    def _cause(self, heard: _Heard, code: int) -> MilemarkError:
        if heard.disk_is_full:
            return MilemarkError(DISK_IS_FULL)
        for record in self.journal.stages().values():
            if record.error:
                return (TransientError if record.retryable else MilemarkError)(record.error)
            if record.status is Status.RUNNING:
                killed = "it was killed, perhaps for lack of memory."
                return TransientError(runs.failure_message(self.workspace, record.stage, killed))
        if code < 0:
            return TransientError(f"DVC was killed by signal {-code}.")
        complaint = "".join(heard.complaints).strip()
        return MilemarkError(complaint or f"DVC ended with status {code}.")


def _forward(stream: IO[bytes], echo: Tell, heard: _Heard) -> None:
    """Echo a stream, but hold back DVC's closing error, because a stage's own says more."""
    is_dvcs = False
    for line in io.TextIOWrapper(stream, errors="replace", newline=""):
        if line == processes.DVC_SPEAKS:
            is_dvcs = True
        elif line.strip() == DISK_IS_FULL:
            heard.disk_is_full = True
        elif heard.complaints or (is_dvcs and line.startswith("ERROR: ")):
            heard.complaints.append(line)
        elif line.strip():
            echo(line)


def _stop(dvc: "subprocess.Popen[bytes]") -> None:
    """Give DVC a moment to end by itself, as after Ctrl-C. Its stage ends when it does."""
    dvc.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        dvc.wait(2)
    dvc.kill()


@contextmanager
def turn(workspace: Workspace, *, queue: bool, tell: Tell = say) -> Iterator[None]:
    """Keep other runs out of the workspace for the block.

    If another run is at work here, this one is refused, or with `queue` waits for its turn.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(workspace.lock("run"))
        except MilemarkError:
            if not queue:
                raise
            tell(f"Waiting for another run in {workspace.root} to end.")
            stack.enter_context(workspace.lock("run", -1))
        runs.close_abandoned(workspace)
        while runs.open_journal(workspace):  # of a bare DVC, which holds no lock of ours
            if not queue:
                raise workspace.busy()
            time.sleep(POLL_SECONDS)
            runs.close_abandoned(workspace)
        yield


@contextmanager
def open_run(
    workspace: Workspace,
    request: Request,
    launcher: str,
    *,
    temporary: bool = False,
    tell: Tell = say,
) -> Iterator[Launch]:
    """Check everything, save the settings and open a run; close and publish it afterwards.

    The caller must have its `turn`. With `temporary`, the request's overrides and preset are for
    this run alone: the next run that is temporary too, or that has any of its own, undoes them.
    `tell` is given a line for each edited file and each setting that changes.
    """
    worker_count()
    for line in Update(edited=bring_up_to_date(workspace).edited).describe():
        tell(f"{line}. `milemark init --update .` writes new ones, and keeps yours beside them.")
    stages = _stages_to_run(workspace, request)
    configure_dvc(workspace)
    has_settings = bool(request.overrides or request.preset)
    on_temporary = undo_temporary if temporary or has_settings else describe_temporary
    for line in on_temporary(workspace):
        tell(line)
    new = NewSettings(workspace, request)
    refuse_sources_in_outputs(workspace, new.sources)
    recover_dvc(workspace)
    prepare_outputs(workspace)
    environment = _check_sources(workspace, new, request)
    check_reachable(workspace.state)
    for line in new.save(temporary=temporary and has_settings):
        tell(line)
    for stage in request.force:
        force_stage(workspace, stage)
    journal = Journal.begin(workspace.state, launcher, processes.this_process(), plain(new.params))
    status = Status.INTERRUPTED
    rehearsal = template_of(new.params).rehearsal if "rollout" in stages else None
    try:
        with compiling_ahead(rehearsal, journal):
            yield Launch(workspace, journal, stages, environment)
        status = Status.FINISHED
    except Exception:
        status = Status.FAILED
        raise
    finally:
        runs.close_run(workspace, journal, status)
        publish(workspace.state)


@contextmanager
def launch(workspace: Workspace, request: Request, launcher: str) -> Iterator[Launch]:
    """Open a run whose settings last, or refuse if another is at work here."""
    with turn(workspace, queue=False), open_run(workspace, request, launcher) as run:
        yield run
