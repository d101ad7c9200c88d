"""What is known of a run and its stages, and the journal that holds it until it is published."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.base.versions import Migrations, upgrade

VERSION = 1
_MIGRATIONS: Migrations[dict[str, Any]] = {}

Record = TypeVar("Record", "Summary", "StageRecord", "RunRecord")


class DamagedRecord(MilemarkError):
    """A summary or a journal's file cannot be parsed."""


class Status(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    UP_TO_DATE = "up_to_date"  # DVC skipped or restored the stage
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Failure(msgspec.Struct):
    unit: str
    id: str
    reason: str
    detail: str


class Summary(msgspec.Struct):
    """What a stage did. It is stored with the output, so it holds no times and no run ids."""

    version: int = VERSION
    counts: dict[str, dict[str, Any]] = {}
    failures: list[Failure] = []  # a capped sample
    notes: list[str] = []
    validity: dict[str, float] = {}
    metrics: dict[str, float | bool] = {}
    curves: dict[str, list[tuple[int, float]]] = {}
    settings: dict[str, Any] = {}
    inputs: dict[str, str] = {}  # hashes by path
    outputs: dict[str, str] = {}


def count_rows(summary: Summary) -> Iterator[tuple[str, str, str, int]]:
    """Yield unit, outcome (or "in"), reason (empty if there is none) and count."""
    for unit, count in summary.counts.items():
        yield from ((unit, outcome, "", count[outcome]) for outcome in ("in", "kept"))
        for outcome in ("dropped", "failed"):
            yield from ((unit, outcome, reason, n) for reason, n in count[outcome].items())


def count_metrics(summary: Summary) -> dict[str, int]:
    """Return the counts by dotted name, such as scene.failed and scene.failed.bad_checksum."""
    metrics = {
        f"{unit}.{end}": 0 for unit in summary.counts for end in ("in", "kept", "dropped", "failed")
    }
    for unit, outcome, reason, count in count_rows(summary):
        metrics[f"{unit}.{outcome}"] += count
        if reason:
            metrics[f"{unit}.{outcome}.{reason}"] = count
    return metrics


class StageRecord(msgspec.Struct):
    stage: str
    position: int  # in the graph
    status: Status
    started: datetime
    seconds: float = 0.0
    error: str = ""
    retryable: bool = msgspec.field(default=False, name="may_pass")  # the key that journals store
    summary: Summary = msgspec.field(default_factory=Summary)
    version: int = VERSION

    @property
    def has_output(self) -> bool:
        return self.status in (Status.FINISHED, Status.UP_TO_DATE)


class Owner(msgspec.Struct, frozen=True):
    """The process that drives a run. The start time tells it from a later one with the same id."""

    pid: int
    started: float


class RunRecord(msgspec.Struct):
    id: str
    launcher: str  # milemark, prefect or dvc
    owner: Owner
    params: dict[str, Any]
    started: datetime
    status: Status = Status.RUNNING
    ended: datetime | None = None
    version: int = VERSION

    @property
    def is_synthetic(self) -> bool:
        return not self.params.get("sources")


class EvaluationRecord(msgspec.Struct, kw_only=True):
    """One `milemark evaluate`, as MLflow is told of it."""

    id: str
    started: datetime
    policy: str
    sources: list[str]
    data_hash: str
    settings: dict[str, Any]
    metrics: dict[str, float]
    counts: dict[str, Any]  # by stage


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def now() -> datetime:
    return datetime.now(UTC)


def save(path: Path, record: Record) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def load(path: Path, kind: type[Record]) -> Record:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        fields = upgrade(path, fields, fields.get("version"), VERSION, _MIGRATIONS)
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedRecord(f"{path} is damaged: {error}") from error


def load_if_sound(path: Path, kind: type[Record]) -> Record | None:
    """Load a record, or return None if it is missing, or damaged as by a power cut."""
    try:
        return load(path, kind)
    except (FileNotFoundError, DamagedRecord):
        return None


class Journal:
    """One run's records, a file each, so that they outlive a crash or a server that is down."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def all_in(cls, state: Path) -> list["Journal"]:
        """Return the journals that can be read, the oldest first."""
        paths = sorted(state.glob("runs/*/run.json"))
        return [cls(path.parent) for path in paths if load_if_sound(path, RunRecord)]

    @classmethod
    def begin(cls, state: Path, launcher: str, owner: Owner, params: dict[str, Any]) -> "Journal":
        started = now()
        run = RunRecord(new_run_id(started), launcher, owner, params, started)
        number = max((int(folder.name) for folder in state.glob("runs/[0-9]*")), default=0) + 1
        journal = cls(state / "runs" / f"{number:08d}")
        journal.save_run(run)
        return journal

    def run(self) -> RunRecord:
        return load(self.folder / "run.json", RunRecord)

    def save_run(self, run: RunRecord) -> None:
        save(self.folder / "run.json", run)

    def stages(self) -> dict[str, StageRecord]:
        """Return the stage records that can be read, in the order of the graph."""
        paths = self.folder.glob("stages/*.json")
        records = filter(None, (load_if_sound(path, StageRecord) for path in paths))
        return {record.stage: record for record in sorted(records, key=lambda r: r.position)}

    def save_stage(self, record: StageRecord) -> None:
        save(self.folder / "stages" / f"{record.stage}.json", record)

    def drop_stage(self, stage: str) -> None:
        (self.folder / "stages" / f"{stage}.json").unlink()

    def has_lost_stages(self) -> bool:
        return len(self.stages()) < len(list(self.folder.glob("stages/*.json")))

    def artifacts(self, stage: str) -> Path:
        return self.folder / "artifacts" / stage

    def save_objection(self, objection: str) -> None:
        write_whole(self.folder / "objection", objection.encode())

    def objection(self) -> str:
        """Return what `improve` found against promoting the run's policy, if anything."""
        file = self.folder / "objection"
        return file.read_text() if file.exists() else ""

    def save_promotion(self, decision: str) -> None:
        write_whole(self.folder / "promotion", decision.encode())

    def promotion(self) -> str:
        """Return what became of the run's policy in the registry, or "" if nothing was decided."""
        file = self.folder / "promotion"
        return file.read_text() if file.exists() else ""
