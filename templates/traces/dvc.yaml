# The only definition of the pipeline. `milemark run`, `dvc repro` and the Prefect flow all follow it.
# outputs/survey/<stage>.code is a fingerprint of that stage's script and of all that it imports.
# DVC deletes a stage's outs before it runs, so they name only what the stage writes.
# Add stages of your own at the end. Milemark keeps them when it brings the others up to date.
metrics:
  - outputs/filter/metrics.json
  - outputs/train/metrics.json
  - outputs/evaluate/metrics.json

plots:
  - outputs/train/cloning.csv:
      x: step
      y: loss

stages:
  survey:
    cmd: python stages/survey.py
    always_changed: true
    outs:  # they persist, so that a survey which fails leaves the last one
      - outputs/survey/files.parquet: {persist: true}
      - outputs/survey/sources.json: {persist: true}
      - outputs/survey/cache.code: {persist: true}
      - outputs/survey/cache.source: {persist: true}
      - outputs/survey/filter.code: {persist: true}
      - outputs/survey/filter.source: {persist: true}
      - outputs/survey/train.code: {persist: true}
      - outputs/survey/train.source: {persist: true}
      - outputs/survey/evaluate.code: {persist: true}
      - outputs/survey/evaluate.source: {persist: true}
      - outputs/survey/ledger.parquet: {persist: true}
      - outputs/survey/account.json: {persist: true}
      - outputs/survey/metrics.json: {persist: true}
      - outputs/survey/summary.json: {persist: true}
  cache:
    cmd: python stages/cache.py
    deps:
      - outputs/survey/cache.code
      - outputs/survey/files.parquet
      - outputs/survey/ledger.parquet
    params: [cache]
    outs:
      - outputs/cache/episodes
      - outputs/cache/index.parquet
      - outputs/cache/files.parquet
      - outputs/cache/ledger.parquet
      - outputs/cache/account.json
      - outputs/cache/metrics.json
      - outputs/cache/summary.json
  filter:
    cmd: python stages/filter.py
    deps:
      - outputs/survey/filter.code
      - outputs/cache/episodes
      - outputs/cache/index.parquet
      - outputs/cache/ledger.parquet
    params: [traces, filter]
    outs:
      - outputs/filter/selection.parquet
      - outputs/filter/schema.json
      - outputs/filter/ledger.parquet
      - outputs/filter/account.json
      - outputs/filter/metrics.json
      - outputs/filter/summary.json
  train:
    cmd: python stages/train.py
    deps:
      - outputs/survey/train.code
      - outputs/cache/episodes
      - outputs/filter/selection.parquet
      - outputs/filter/schema.json
      - outputs/filter/ledger.parquet
    params: [seed, train]
    outs:
      - outputs/train/policy.safetensors
      - outputs/train/learned_from.parquet
      - outputs/train/cloning.csv
      - outputs/train/ppo.csv
      - outputs/train/ledger.parquet
      - outputs/train/account.json
      - outputs/train/metrics.json
      - outputs/train/summary.json
  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - outputs/survey/evaluate.code
      - outputs/cache/episodes
      - outputs/filter/selection.parquet
      - outputs/filter/ledger.parquet
      - outputs/train/policy.safetensors
      # For the report:
      - outputs/survey/account.json
      - outputs/cache/account.json
      - outputs/filter/account.json
      - outputs/train/account.json
    outs:
      - outputs/evaluate/scores.json
      - outputs/evaluate/episodes.parquet
      - outputs/evaluate/report.html
      - outputs/evaluate/ledger.parquet
      - outputs/evaluate/account.json
      - outputs/evaluate/metrics.json
      - outputs/evaluate/summary.json
