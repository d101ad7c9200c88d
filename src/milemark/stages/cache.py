"""Cache: read each source file once into shards of scenes, drop duplicates, and build features."""

from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.cache.stage import cache, reopen
from milemark.runner.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    cache(
        files_file=run.input("outputs/survey/files.parquet"),
        survey_ledger=run.input("outputs/survey/ledger.parquet"),
        locations_file=run.workspace.locations,
        work_folder=run.workspace.work,
        config=run.setting("cache", CacheConfig),
        out=run.out,
    )


def main() -> None:
    run_stage("cache", work, reopen)
