#!/bin/sh
# The tutorial docs/own-model.md: your own model through the pipeline, in the new folder `lab`.
# Arguments go to `milemark run`, as in: own_model.sh ~/logs --validation ~/held-out
set -eu
MILEMARK=$(cd "$(dirname "$0")/../.." && pwd)

milemark init lab
cd lab
cp "$MILEMARK/examples/imitation.py" "$MILEMARK/examples/open_loop.py" .

awk '/^  [a-z]/ { skip = ($1 == "train:") } !skip' dvc.yaml > graph && mv graph dvc.yaml
cat >> dvc.yaml <<'END'
  train:
    cmd: python imitation.py
    deps:
      - imitation.py
      - outputs/cache/scenes
      - outputs/cache/features
      - outputs/filter/selection.parquet
    params: [seed, sim, imitation]
    outs: [outputs/train]
  open_loop:
    cmd: python open_loop.py
    deps:
      - open_loop.py
      - outputs/cache/features
      - outputs/filter/selection.parquet
      - outputs/train/policy.safetensors
    outs: [outputs/open_loop]
  size:
    cmd: "echo bytes: $(wc -c < outputs/train/policy.safetensors) | tee size.yaml"
    deps: [outputs/train]
    params: [imitation.width]
    metrics: [size.yaml]
END

cat >> params.yaml <<'END'
imitation:
  width: 128
  modes: 6
  epochs: 12
  learning_rate: 0.003
  speed_noise: 1.0
  shield: false
END

milemark run --set cache.samples=demonstrations --set cache.anchor_step=0 --set cache.anchor_stride=5 \
    --set cache.future_steps=50 --set cache.max_agents=16 \
    --set "cache.features=[ego_history, route, agents, signals, drivable_area, ego_future]" "$@"

milemark compare idm .

ls outputs/open_loop/plans.png
