"""Cache: read every record once into episode shards."""

from milemark.runner.stage import StageRun, run_stage
from milemark.traces.cache import cache, reopen
from milemark.traces.config import TraceCacheConfig


def work(run: StageRun) -> None:
    cache(
        files_file=run.input("outputs/survey/files.parquet"),
        survey_ledger=run.input("outputs/survey/ledger.parquet"),
        locations_file=run.workspace.locations,
        config=run.setting("cache", TraceCacheConfig),
        out=run.out,
    )


def main() -> None:
    run_stage("cache", work, reopen)
