"""The template `traces`: its params.yaml, and the record by which Milemark finds the rest."""

from dataclasses import dataclass, field

from milemark.settings.sections import CommonSettings
from milemark.settings.templates import Template
from milemark.traces.config import (
    TraceCacheConfig,
    TraceDemoConfig,
    TraceFilterConfig,
    TraceKeys,
    TraceTrainConfig,
)


@dataclass(frozen=True, kw_only=True)
class TraceSettings(CommonSettings):
    demo: TraceDemoConfig = field(default_factory=TraceDemoConfig)
    traces: TraceKeys = field(default_factory=TraceKeys)
    cache: TraceCacheConfig = field(default_factory=TraceCacheConfig)
    filter: TraceFilterConfig = field(default_factory=TraceFilterConfig)
    train: TraceTrainConfig = field(default_factory=TraceTrainConfig)


TRACES = Template(
    name="traces",
    folder="templates/traces",
    settings=TraceSettings,
    migrations={1: lambda values: {"train.input_penalty": 0.0} | values},
    demo_writer="milemark.traces.demo:write_traces",
    inspector="milemark.traces.reading:describe_file",
    headlines=("accuracy", "error"),
    lineage={
        "policy": "train/policy.safetensors",
        "traces": "cache/episodes",
        "selection": "filter/selection.parquet",
        "source files": "survey/files.parquet",
    },
)
