import shutil

import pytest

from milemark import MilemarkError
from milemark.runner.outputs import refuse_files_in_folder_outs
from milemark.store.workspace import Workspace


def test_a_runs_own_search_does_not_stop_the_next_run_and_a_users_file_in_it_does(
    route_run, tmp_path
):
    workspace = Workspace(shutil.copytree(route_run.workspace.root, tmp_path / "copy"))
    search = workspace.outputs / "evaluate/search"
    assert {path.name for path in search.iterdir()} == {"found.parquet", "search.json", "scenarios"}
    refuse_files_in_folder_outs(workspace)
    (search / "scenarios/notes.txt").write_text("mine")
    with pytest.raises(MilemarkError, match=r"did not write .*scenarios/notes\.txt"):
        refuse_files_in_folder_outs(workspace)
