"""Cache: read each source file once into scenes, drop duplicates, and store the rest in shards."""

from milemark.pipeline.cache import cache, reopen
from milemark.pipeline.config import CacheConfig
from milemark.workspace.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    cache(
        files_file=run.input("outputs/survey/files.parquet"),
        survey_ledger=run.input("outputs/survey/ledger.parquet"),
        locations_file=run.workspace.locations,
        work_folder=run.workspace.state / "work",
        code=run.input("outputs/survey/cache.code").read_text(),
        config=run.setting("cache", CacheConfig),
        out=run.out,
    )


if __name__ == "__main__":
    run_stage("cache", work, reopen)
