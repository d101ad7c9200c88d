"""Cache: read every record once into episode shards."""

from milemark.pipeline.traces.cache import cache, reopen
from milemark.pipeline.traces.config import TraceCacheConfig
from milemark.workspace.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    cache(
        files_file=run.input("outputs/survey/files.parquet"),
        survey_ledger=run.input("outputs/survey/ledger.parquet"),
        locations_file=run.workspace.locations,
        config=run.setting("cache", TraceCacheConfig),
        out=run.out,
    )


if __name__ == "__main__":
    run_stage("cache", work, reopen)
