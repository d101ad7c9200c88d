"""Compiling with a stock clang, 17 or newer, while Python makes its inlining decisions.

LLVM's interactive channel is two named pipes. On one, clang writes a JSON line that describes the
features. Then for each call site it writes a JSON line, the features' raw bytes and a newline, and
waits for the decision's raw bytes on the other. A JSON line with `context` stands alone.
"""

import json
import math
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError

DECISION = "inlining_decision"
_DEFAULT = "inlining_default"  # the feature for the decision of LLVM's own heuristic
_SEND_DEFAULT = ("-mllvm", "-inliner-interactive-include-default")
_NO_OUTPUT = ("-emit-llvm", "-o", os.devnull)  # which also spares the back end
_SURELY_INLINED = "static int f(int x) { return x + 1; } int g(int x) { return f(x); }"
_DTYPES = {"int64_t": "=i8", "int32_t": "=i4", "float": "=f4"}

Features = dict[str, Array]  # by name: [steps] for one value a step, and otherwise [steps, width]
Decide = Callable[[Features], int]  # given one step, 1 to inline the call and 0 to keep it


def _record_type(header: bytes) -> np.dtype:
    fields = []
    for spec in json.loads(header)["features"]:
        width = math.prod(spec["shape"])
        fields.append((spec["name"], _DTYPES[spec["type"]], (width,) if width > 1 else ()))
    return np.dtype(fields)


def _columns(records: bytes | bytearray, record_type: np.dtype) -> Features:
    table = np.frombuffer(records, record_type)
    return {name: table[name].copy() for name in record_type.names or ()}


def _answer(questions: IO[bytes], answers: IO[bytes], decide: Decide) -> Features:
    """Answer until clang ends. Return every step's features and decision."""
    header = questions.readline()
    if not header:
        return {}
    record_type = _record_type(header)
    records = bytearray()
    decisions = []
    for line in questions:
        if "context" in json.loads(line):
            continue
        record = questions.read(record_type.itemsize)
        if not questions.readline():  # clang ended within the record
            break
        records += record
        decisions.append(decide(_columns(record, record_type)))
        answers.write(np.int64(decisions[-1]).tobytes())
    return _columns(records, record_type) | {DECISION: np.array(decisions, np.int64)}


def _run(command: Sequence[str | Path], decide: Decide) -> Features:
    """Run a clang command that compiles one file, and answer it through the channel."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as messages:
        base = f"{folder}/channel"
        os.mkfifo(f"{base}.in")
        os.mkfifo(f"{base}.out")
        words = [*command, "-mllvm", "-enable-ml-inliner=release"]
        words += ["-mllvm", f"-inliner-interactive-channel-base={base}"]
        # Opening one end of a pipe waits for the other, for ever if clang fails first. So we hold
        # both ends, and give up the writing end of the questions when clang has ended.
        with (
            Path(f"{base}.in").open("r+b", buffering=0) as answers,
            Path(f"{base}.out").open("r+b", buffering=0) as spare_end,
            Path(f"{base}.out").open("rb") as questions,
            subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=messages) as clang,
        ):

            def close_after_clang() -> None:
                clang.wait()
                spare_end.close()

            threading.Thread(target=close_after_clang).start()
            try:
                trace = _answer(questions, answers, decide)
            except BaseException:
                clang.kill()
                raise
        messages.seek(0)
        said = messages.read().decode(errors="replace").strip()
    what = " ".join(map(str, command))
    if clang.returncode:
        raise MilemarkError(f"`{what}` failed with status {clang.returncode}:\n{said}")
    if not trace:
        raise MilemarkError(f"`{what}` ran no inliner. It must compile C or C++, with -Oz or such.")
    return trace


def _replaying(decisions: Array, source: Path) -> Decide:
    remaining = iter(decisions.tolist())

    def decide(_features: Features) -> int:
        decision = next(remaining, None)
        if decision is None:
            raise MilemarkError(f"{source} did not compile the same way twice. Has it changed?")
        return decision

    return decide


class Clang:
    """A clang compiler whose inlining decisions Python makes, through LLVM's interactive channel.

    It compiles with `-Oz`.

    Args:
        program: The compiler's command, version 17 or newer.
        flags: Further flags for each file.

    Example::

        trace = Clang("clang-19").compile(Path("a.c"), Path("a.o"), lambda features: 0)
    """

    def __init__(self, program: str = "clang", flags: Sequence[str] = ()) -> None:
        self._program = program
        self._command = [program, "-Oz", "-c", *flags]

    def compile_plainly(self, source: Path, output: Path) -> None:
        """Compile `source` to the object file `output`, with LLVM's own decisions."""
        subprocess.run([*self._command, source, "-o", output], check=True)

    def compile(self, source: Path, output: Path, decide: Decide) -> Features:
        """Compile `source` to the object file `output`, while `decide` chooses what is inlined.

        `decide` gets LLVM's features of one call site by name, and returns 1 to inline it or 0.

        Returns:
            The trace: the features at each call site, and the decision that was taken.
        """
        return _run([*self._command, source, "-o", output], decide)

    def default_trace(self, source: Path) -> Features:
        """Return the trace of `source` when LLVM's own heuristic makes every decision."""
        decisions = self.default_decisions(source)
        return _run([*self._command, source, *_NO_OUTPUT], _replaying(decisions, source))

    def default_decisions(self, source: Path, taken: Array | None = None) -> Array:
        """Return what LLVM's heuristic would decide at each call site of `source`.

        Which call sites come up depends on the earlier decisions: those `taken`, or else its own.
        This is a separate compilation, because asking for the decisions can corrupt a feature.
        """
        key = self._key_of_default

        def follow(features: Features) -> int:
            return int(features[key][0])

        decide = follow if taken is None else _replaying(taken, source)
        return _run([*self._command, source, *_SEND_DEFAULT, *_NO_OUTPUT], decide)[key]

    @cached_property
    def _key_of_default(self) -> str:
        """The feature in which this clang sends the heuristic's decision.

        Clang 19 leaves `inlining_default` at 0, and writes over `callee_basic_block_count`.
        """
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(_SURELY_INLINED)
            command = [self._program, "-Oz", "-c", str(source), *_SEND_DEFAULT, *_NO_OUTPUT]
            trace = _run(command, lambda _features: 1)
        return _DEFAULT if trace[_DEFAULT].all() else "callee_basic_block_count"
