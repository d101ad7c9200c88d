# The only definition of the pipeline. `milemark run`, `dvc repro` and the Prefect flow all follow it.
# outputs/survey/<stage>.code is a fingerprint of that stage's script and of all that it imports.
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
      - outputs/cache/episodes
      - outputs/cache/index.parquet
      - outputs/cache/ledger.parquet
    params: [traces, filter]
    outs:
      - outputs/filter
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
      - outputs/train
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
      - outputs/evaluate

metrics:
  - outputs/filter/metrics.json
  - outputs/train/metrics.json
  - outputs/evaluate/metrics.json

plots:
  - outputs/train/cloning.csv:
      x: step
      y: loss
