"""Filter: infer the schema, apply the rules to each episode, and assign splits."""

from milemark.runner.stage import StageRun, run_stage
from milemark.traces.config import TraceFilterConfig, TraceKeys
from milemark.traces.filtering import reopen, select


def work(run: StageRun) -> None:
    select(
        episodes_folder=run.input("outputs/cache/episodes"),
        index_file=run.input("outputs/cache/index.parquet"),
        cache_ledger=run.input("outputs/cache/ledger.parquet"),
        keys=run.setting("traces", TraceKeys),
        config=run.setting("filter", TraceFilterConfig),
        out=run.out,
    )


def main() -> None:
    run_stage("filter", work, reopen)
