"""Filter: find the controlled agents, pick the tracks fit to learn from, and assign splits."""

from milemark.filters.config import FilterConfig
from milemark.pipeline.filtering import reopen, require_both_sides, select
from milemark.runner.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    config = run.setting("filter", FilterConfig)
    selection = select(
        scenes_folder=run.input("outputs/cache/scenes"),
        cache_ledger=run.input("outputs/cache/ledger.parquet"),
        config=config,
        out=run.out,
        memo_folder=run.workspace.memo("filter"),
    )
    require_both_sides(selection, config, run.out)


def main() -> None:
    run_stage("filter", work, reopen)
