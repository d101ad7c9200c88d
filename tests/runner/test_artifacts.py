import csv

from milemark.ledger.accounting import Ledger, Row
from milemark.ledger.reasons import Reason, Unit
from milemark.runner.artifacts import keep_artifacts


def test_lost_csv_keeps_ids_and_details_as_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", " =1", "'quoted", "12e45", "0012", "3/4"]
    ordinary = ["a=1", "12e45f/7", 'say "hi", twice']
    ledger = Ledger(tmp_path / "ledger.parquet")
    ledger.expect(Unit.SCENE, len(risky + ordinary))
    ledger.extend(Row(Unit.SCENE, text, "", Reason.MALFORMED, text) for text in risky + ordinary)
    ledger.close()
    keep_artifacts(tmp_path, ledger.path, tmp_path / "kept")
    with (tmp_path / "kept/lost.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    expected = [f"'{text}" for text in risky] + ordinary
    assert [row["id"] for row in rows] == [row["detail"] for row in rows] == expected
