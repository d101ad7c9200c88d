"""Where things are in a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from milemark.base.errors import MilemarkError


def objects_folder(locations_file: Path) -> Path:
    return locations_file.with_name("objects")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Workspace":
        workspace = cls(folder.resolve())
        if not workspace.exists():
            raise MilemarkError(
                f"{workspace.root} is not a Milemark workspace: it lacks dvc.yaml, params.yaml or "
                "stages/survey.py. Change to one, or make one with `milemark init DIR`."
            )
        return workspace

    def exists(self) -> bool:
        return all(path.is_file() for path in (self.graph, self.params, self.script("survey")))

    @property
    def graph(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    @property
    def older_note(self) -> Path:
        return self.outputs / "OLDER.txt"

    @property
    def dvc_lock(self) -> Path:
        return self.root / "dvc.lock"

    @property
    def state(self) -> Path:
        """Everything that belongs to this machine, and that DVC does not version."""
        return self.root / ".milemark"

    @property
    def locations(self) -> Path:
        return self.state / "locations.json"

    @property
    def objects(self) -> Path:
        """The hashes of the objects that were read from object storage, and copies of some."""
        return objects_folder(self.locations)

    @property
    def work(self) -> Path:
        return self.state / "work"

    def memo(self, stage: str) -> Path:
        """The folder of what a stage has worked out for single scenes."""
        return self.state / "memos" / stage

    def start_policy(self, digest: str) -> Path:
        """The survey's copy of the policy in `train.start_from`, which has this hash."""
        return self.state / "start" / f"{digest}.safetensors"

    @property
    def checkpoints(self) -> Path:
        return self.state / "checkpoints"

    @property
    def baselines(self) -> Path:
        return self.state / "baselines"

    @property
    def report(self) -> Path:
        """The last run's report, with the run's name and date, which no output holds."""
        return self.state / "report.html"

    @property
    def last_policy(self) -> Path:
        return self.state / "last_policy"

    @property
    def verified(self) -> Path:
        return self.state / "verified.json"

    @property
    def source_facts(self) -> Path:
        return self.state / "source_facts.json"

    @property
    def saved_settings(self) -> Path:
        return self.state / "saved_settings.json"

    def script(self, stage: str) -> Path:
        return self.root / "stages" / f"{stage}.py"

    def failed_ledger(self, stage: str) -> Path:
        return self.state / "failed" / f"{stage}.parquet"

    def own_paths(self) -> set[Path]:
        """Return what a survey passes over when the workspace lies within a source."""
        names = (
            "outputs",
            "stages",
            "flows",
            "dvc.yaml",
            "dvc.lock",
            "params.yaml",
            "prefect.yaml",
        )
        return {self.root / name for name in (*names, ".dvcignore", ".gitignore")}

    @contextmanager
    def lock(self, name: str, seconds: float = 0) -> Iterator[None]:
        """Hold a lock until the block or the process ends, however it ends."""
        from filelock import FileLock, Timeout  # it imports asyncio, which workers can do without

        self.state.mkdir(exist_ok=True)
        try:
            held = FileLock(self.state / f"{name}.lock").acquire(timeout=seconds)
        except Timeout as error:
            raise self.busy() from error
        with held:
            yield

    def busy(self) -> MilemarkError:
        return MilemarkError(f"Another run is at work in {self.root}. Wait for it to end.")
