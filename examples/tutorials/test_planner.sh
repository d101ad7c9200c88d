#!/bin/sh
# The tutorial docs/test-planner.md: score a planner, search it, fix it and guard the fix.
# It writes into the current folder. Set LOGS to use logs of your own.
# Arguments go to the commands that read the logs, as in: test_planner.sh --set evaluate.max_scenes=2
set -eu
MILEMARK=$(cd "$(dirname "$0")/../.." && pwd)

if [ -z "${LOGS:-}" ]; then
    milemark init demo
    (cd demo && milemark run --until survey --set demo.scenes=12)
    LOGS=demo/.milemark/demo
fi

cp "$MILEMARK/examples/planner.py" .

milemark evaluate "$LOGS" --policy planner:Planner --output scores \
    --set evaluate.endurance_worlds=0 "$@"

milemark search "$LOGS" --policy planner:Planner --output found --rollouts 128 \
    --set evaluate.max_scenes=3 "$@"

cp planner.py old_planner.py
patch planner.py "$MILEMARK/examples/tutorials/crossing_boxes.patch"

milemark evaluate found/scenarios --policy planner:Planner --rows accepted.parquet \
    --set evaluate.endurance_worlds=0

milemark evaluate found/scenarios --policy old_planner:Planner --rows new.parquet \
    --set evaluate.endurance_worlds=0
milemark compare accepted.parquet new.parquet --fail-if-worse || echo "The guard failed, as it should."

python > case.txt <<'END'
import json
found = json.load(open("found/search.json"))
case = next(r for r in found["results"] if r["id"] == found["groups"][0]["example"])
print(case["id"], case["contact_step"])
END
read -r CASE STEP < case.txt
milemark render "$CASE" --source found/scenarios --step "$STEP" \
    --policy old_planner:Planner -o before.png
milemark render "$CASE" --source found/scenarios --step "$STEP" \
    --policy planner:Planner -o after.png
