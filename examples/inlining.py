"""Clone LLVM's inliner from a folder of C files, and let the clone compile files it has not seen.

    python inlining.py SOURCES OUTPUT [--held-out FOLDER] [--clang clang-19] [--flags="-DNDEBUG"]

It needs a stock clang, 17 or newer, and `size` from binutils. OUTPUT becomes a workspace, with:

    traces/      a record for each file, of LLVM's own decisions
    objects/     the held-out files, in a folder for each way of deciding, ready to link
    sizes.json   the figures that it prints
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import milemark
from milemark.readers.encoding import sequence_example
from milemark.readers.tfrecord import frame
from milemark.traces.clang import DECISION, Clang, Decide, Features

HELD_OUT_EVERY = 4  # files, where no folder is given for them


def c_files(folder: Path) -> dict[str, Path]:
    """Return the C files in a folder, at any depth, by their paths within it."""
    files = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*.c"))}
    if not files:
        raise milemark.MilemarkError(f"There is no .c file in {folder}.")
    return files


def split(sources: Path, held_out: Path | None) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the files to train on, and the held-out ones."""
    files = c_files(sources)
    held = c_files(held_out) if held_out else dict(list(files.items())[::HELD_OUT_EVERY])
    held_paths = {path.resolve() for path in held.values()}
    return {name: path for name, path in files.items() if path.resolve() not in held_paths}, held


def collect(clang: Clang, files: dict[str, Path], records: Path) -> None:
    """Write a TFRecord file with the trace of each C file that has a call to decide on."""
    traces = {name: clang.default_trace(path) for name, path in files.items()}
    traces = {name: trace for name, trace in traces.items() if len(trace[DECISION])}
    calls = sum(len(trace[DECISION]) for trace in traces.values())
    print(f"{records.name}: {calls:,} calls in {len(traces)} of {len(files)} files", flush=True)
    if not calls:
        raise milemark.MilemarkError(f"No file for {records.name} has a call to inline.")
    records.parent.mkdir(exist_ok=True)
    records.write_bytes(b"".join(frame(sequence_example(t, name)) for name, t in traces.items()))


def policy_decision(policy_file: Path) -> Decide:
    policy = milemark.load_policy(policy_file)
    torch.set_num_threads(1)

    def decide(features: Features) -> int:
        return int(policy({name: torch.from_numpy(value) for name, value in features.items()}))

    return decide


def compile_all(
    clang: Clang, files: dict[str, Path], folder: Path, decide: Decide | None
) -> dict[str, float]:
    """Compile the files into `folder`, as plain clang does if `decide` is None, and measure them.

    `agreement` is with what LLVM would do at the same calls, after the decisions made so far.
    """
    objects = []
    agrees = []
    for name, path in files.items():
        objects.append((folder / name).with_suffix(".o"))
        objects[-1].parent.mkdir(parents=True, exist_ok=True)
        if decide:
            taken = clang.compile(path, objects[-1], decide)[DECISION]
            agrees.extend(taken == clang.default_decisions(path, taken))
        else:
            clang.compile_plainly(path, objects[-1])
    figures = {"bytes": code_size(objects)}
    return figures | ({"calls": len(agrees), "agreement": np.mean(agrees)} if decide else {})


def code_size(objects: list[Path]) -> int:
    """Return the bytes of machine code: the sections whose names start with .text."""
    listing = subprocess.run(["size", "-A", *objects], check=True, capture_output=True, text=True)
    rows = (line.split() for line in listing.stdout.splitlines() if line.startswith(".text"))
    return sum(int(size) for _section, size, _address in rows)


def report(results: dict[str, dict[str, float]]) -> None:
    print(f"\n{'held-out files':<16}{'code bytes':>12}{'against -Oz':>13}{'agreement':>11}")
    for name, figures in results.items():
        change = figures["bytes"] / results["Oz"]["bytes"] - 1
        row = f"{name:<16}{figures['bytes']:>12,}{change:>+13.2%}"
        if "calls" in figures:
            row += f"{figures['agreement']:>11.1%} of {figures['calls']:,} calls"
        print(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", type=Path, help="a folder of C files")
    parser.add_argument("output", type=Path, help="the workspace to make")
    parser.add_argument("--held-out", type=Path, help="default: every fourth file of the sources")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--flags", default="", help="more for clang, such as -I and -D")
    parser.add_argument("--set", action="append", default=[], help="as for milemark run")
    arguments = parser.parse_args()
    output = arguments.output.resolve()
    clang = Clang(arguments.clang, shlex.split(arguments.flags))
    training, held_out = split(arguments.sources, arguments.held_out)

    command = [sys.executable, "-m", "milemark"]
    subprocess.run([*command, "init", output, "--template", "traces"], check=True)
    collect(clang, training, output / "traces/train.tfrecord")
    collect(clang, held_out, output / "traces/held-out.tfrecord")
    run = ["run", "traces/train.tfrecord", "--validation", "traces/held-out.tfrecord"]
    settings = [f"--set={setting}" for setting in arguments.set]
    subprocess.run([*command, *run, *settings], cwd=output, check=True)

    deciders = {
        "Oz": None,
        "policy": policy_decision(output / "outputs/train/policy.safetensors"),
        "never": lambda features: 0,
        "always": lambda features: 1,
    }
    results = {
        name: compile_all(clang, held_out, output / "objects" / name, decide)
        for name, decide in deciders.items()
    }
    (output / "sizes.json").write_text(json.dumps(results, indent=2))
    report(results)


if __name__ == "__main__":
    try:
        main()
    except (milemark.MilemarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
