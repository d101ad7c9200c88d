# The only definition of the pipeline. `milemark run`, `dvc repro` and the Prefect flow all follow it.
# outputs/survey/<stage>.code is a fingerprint of that stage's script, its imports and its settings.
stages:
  survey:
    cmd: python stages/survey.py
    always_changed: true
    outs:
      - outputs/survey:
          persist: true  # DVC would empty it before the survey can look for files of yours
  cache:
    cmd: python stages/cache.py
    deps:
      - outputs/survey/cache.code
      - outputs/survey/files.parquet
      - outputs/survey/ledger.parquet
    params: [cache]
    outs:
      - outputs/cache
  filter:
    cmd: python stages/filter.py
    deps:
      - outputs/survey/filter.code
      - outputs/cache/scenes
      - outputs/cache/ledger.parquet
    params: [filter]
    outs:
      - outputs/filter
  rollout:
    cmd: python stages/rollout.py
    deps:
      - outputs/survey/rollout.code
      - outputs/cache/scenes
      - outputs/filter/selection.parquet
      - outputs/filter/ledger.parquet
    params: [seed, sim, rollout]
    outs:
      - outputs/rollout
  train:
    cmd: python stages/train.py
    deps:
      - outputs/survey/train.code
      - outputs/cache/scenes
      - outputs/filter/selection.parquet
      - outputs/rollout/episodes
      - outputs/rollout/ledger.parquet
      - outputs/rollout/maps.parquet
    params: [seed, train]
    outs:
      - outputs/train
  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - outputs/survey/evaluate.code
      - outputs/cache/scenes
      - outputs/filter/selection.parquet
      - outputs/filter/tags.parquet
      - outputs/filter/ledger.parquet
      - outputs/train/policy.safetensors
      # For the report:
      - outputs/survey/account.json
      - outputs/cache/account.json
      - outputs/filter/account.json
      - outputs/rollout/account.json
      - outputs/train/account.json
    params: [evaluate]
    outs:
      - outputs/evaluate

metrics:
  - outputs/cache/metrics.json
  - outputs/filter/metrics.json
  - outputs/rollout/metrics.json
  - outputs/train/metrics.json
  - outputs/evaluate/metrics.json

plots:
  - outputs/train/cloning.csv:
      x: step
      y: loss
  - PPO outcomes:
      x: step
      y:
        outputs/train/ppo.csv: [completed, collision, offroad]
  - PPO learning:
      x: step
      y:
        outputs/train/ppo.csv: [policy_loss, value_loss, cloning_loss, kl, clip_share, entropy]
