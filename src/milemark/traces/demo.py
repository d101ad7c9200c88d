"""Synthetic traces in the shape of MLGO's inlining traces. No compiler made them."""

from pathlib import Path

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.encoding import sequence_example
from milemark.readers.tfrecord import frame
from milemark.traces.config import TraceDemoConfig

FEATURES = """
    caller_basic_block_count caller_conditionally_executed_blocks caller_users
    callee_basic_block_count callee_conditionally_executed_blocks callee_users nr_ctant_params
    node_count edge_count callsite_height cost_estimate sroa_savings sroa_losses load_elimination
    call_penalty call_argument_setup load_relative_intrinsic lowered_call_arg_setup
    indirect_call_penalty jump_table_penalty case_cluster_penalty switch_penalty
    unsimplified_common_instructions num_loops dead_blocks simplified_instructions constant_args
    constant_offset_ptr_args callsite_cost cold_cc_penalty last_call_to_static_bonus
    is_multiple_blocks nested_inlines nested_inline_cost_estimate threshold
""".split()  # noqa: SIM905
EPISODES_PER_FILE = 5000


def inlining_trace(random: np.random.Generator, steps: int) -> dict[str, Array]:
    """Return one trace's columns by key.

    It inlines what costs less than its threshold, and any callee with a single user.
    """
    counts = np.exp(random.normal(2, 1.2, (len(FEATURES), steps))).astype(np.int64)
    columns = dict(zip(FEATURES, counts, strict=True))
    columns["cost_estimate"] = columns["cost_estimate"] * 20 - 30
    columns["threshold"] = random.choice([25, 75, 225, 325], steps)
    columns["callee_users"] += 1
    inline = (columns["cost_estimate"] < columns["threshold"]) | (columns["callee_users"] == 1)
    reward = np.full(steps, random.normal(0, 0.05), np.float32)
    return columns | {"inlining_decision": inline.astype(np.int64), "reward": reward}


def _awkward_records(random: np.random.Generator) -> list[bytes]:
    """Return an empty record, a ragged one, one that lacks a key and one with a NaN reward."""
    ragged = inlining_trace(random, 5)
    ragged["reward"] = ragged["reward"][:3]
    incomplete = inlining_trace(random, 5)
    del incomplete["threshold"]
    nan = inlining_trace(random, 5)
    nan["reward"][2] = np.nan
    return [b"", *(sequence_example(columns, "awkward") for columns in (ragged, incomplete, nan))]


def write_traces(folder: Path, config: TraceDemoConfig) -> None:
    """Write the synthetic traces, and a few awkward ones that show the ledger at work."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(config.seed)
    for first in range(0, config.episodes, EPISODES_PER_FILE):
        with (folder / f"synthetic-{first:07d}.tfrecord").open("wb") as file:
            for number in range(first, min(first + EPISODES_PER_FILE, config.episodes)):
                columns = inlining_trace(random, steps=random.geometric(0.05))
                file.write(frame(sequence_example(columns, str(number))))
    (folder / "awkward.tfrecord").write_bytes(b"".join(map(frame, _awkward_records(random))))
