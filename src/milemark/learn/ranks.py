"""The processes that train together, on `torch.distributed`: gloo on CPUs, and NCCL on GPUs.

Each rank has as many shards. They exchange one tensor for each shard, and every rank adds those up
in the same order, so the result does not depend on how many ranks there are.
"""

import multiprocessing
import os
import socket
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from milemark.base.errors import MilemarkError, TransientError
from milemark.base.progress import say
from milemark.execution.executor import start_worker, worker_count

PATIENCE = timedelta(hours=2)  # for another rank: the first clones while the others wait
LAST_WORDS = 5.0  # seconds that a failed rank is given, to say why it failed
NOTICE_WITHIN = 20.0  # seconds from a rank's failure, after which the first is ended


class RankLost(TransientError):
    """Another training process has ended, or cannot be reached."""

    def __init__(self) -> None:
        super().__init__(
            "A training process died. Run again to go on from the last checkpoint. If the machine "
            "ran out of memory, lower MILEMARK_WORKERS."
        )


@contextmanager
def _exchange() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # PyTorch has no narrower type for a closed connection
        raise RankLost from error


class Rank(NamedTuple):
    """One training process."""

    number: int
    total: int
    device: str  # of its simulators

    def own_shards(self, shards: int) -> range:
        each = shards // self.total
        return range(self.number * each, (self.number + 1) * each)

    def gather(self, own: Sequence[Tensor]) -> Tensor:
        """Stack a tensor from each shard of every rank, in the shards' order."""
        mine = torch.stack(list(own))
        if self.total == 1:
            return mine
        everyones = mine.new_empty(self.total * len(mine), *mine.shape[1:])
        with _exchange():
            dist.all_gather(list(everyones.chunk(self.total)), mine)
        return everyones

    def broadcast(self, content: bytes) -> bytes:
        """Return the first rank's bytes."""
        if self.total == 1:
            return content
        size = torch.tensor(len(content), device=self.device)
        with _exchange():
            dist.broadcast(size, src=0)
            room = bytearray(content if self.number == 0 else int(size))
            values = torch.frombuffer(room, dtype=torch.uint8).to(self.device)
            dist.broadcast(values, src=0)
        return values.cpu().numpy().tobytes()


Preparation = Callable[[Rank], Callable[[], None]]  # gets a rank ready, and returns its work


@contextmanager
def joined(rank: Rank, rendezvous: str) -> Iterator[None]:
    """Connect to the other ranks, which meet at this `init_method`."""
    on_gpu = rank.device != "cpu"
    if on_gpu:
        torch.cuda.set_device(rank.device)
    try:
        backend = "nccl" if on_gpu else "gloo"
        dist.init_process_group(backend, rendezvous, PATIENCE, rank.total, rank.number)
    except (RuntimeError, ValueError) as error:
        raise MilemarkError(f"The training processes could not connect: {error}") from error
    try:
        yield
    finally:
        dist.destroy_process_group()


def local_devices(device: str, shards: int, most: int) -> list[str]:
    """Return a device for each process that is to train on this machine, `device`'s first.

    Each has a core, and with the device "cuda" a GPU, of its own. They have equally many shards.
    """
    available = {"cpu": shards, "cuda": torch.cuda.device_count()}.get(device, 1)
    limit = max(min(available, worker_count(), most), 1)
    count = max(count for count in range(1, limit + 1) if shards % count == 0)
    if device == "cuda" and count > 1:
        return [f"cuda:{number}" for number in range(count)]
    return [device] * count


def _use_loopback() -> None:
    for library in ("GLOO", "NCCL"):
        os.environ[f"{library}_SOCKET_IFNAME"] = socket.if_indextoname(1)


def _serve(prepare: Preparation, rank: Rank, rendezvous: str, first: Connection) -> None:
    """Be one of the further ranks. It tells the first that it is ready, and why it fails."""
    start_worker()
    work = prepare(rank)
    first.send(None)
    first.recv()
    with ExitStack() as group:
        try:
            group.enter_context(joined(rank, rendezvous))
            work()
        except Exception as error:
            if isinstance(error, MilemarkError):
                first.send(error)
            else:
                traceback.print_exc()
            os._exit(1)  # leaving an NCCL group would wait for the others


class LocalRanks:
    """Further processes on this machine, one for each device after the first. This is rank 0.

    They start at once, so that they prepare while this process does something else.
    """

    def __init__(self, devices: Sequence[str], prepare: Preparation) -> None:
        self.first = Rank(0, len(devices), devices[0])
        self._folder = tempfile.TemporaryDirectory()
        self._rendezvous = Path(self._folder.name, "ranks").as_uri()
        self._others: list[tuple[BaseProcess, Connection]] = []
        context = multiprocessing.get_context("spawn")
        for number in range(1, len(devices)):
            _use_loopback()
            ours, theirs = context.Pipe()
            rank = Rank(number, len(devices), devices[number])
            process = context.Process(target=_serve, args=(prepare, rank, self._rendezvous, theirs))
            process.start()
            theirs.close()
            self._others.append((process, ours))

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Wait until all ranks have met. Another's error is raised here as it was there."""
        if not self._others:
            yield
            return
        try:
            for _, connection in self._others:
                connection.recv()
                connection.send(None)
        except (EOFError, OSError) as error:
            raise RankLost from error
        try:
            with self._watched(), joined(self.first, self._rendezvous):
                yield
        except RankLost as lost:
            raise self._first_error() or lost from None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """End this process if another rank fails and this one does not notice.

        Under NCCL it would wait for the device, where no exception reaches it.
        """
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(1):
                has_failed = any(process.exitcode for process, _ in self._others)
                if has_failed and not is_over.wait(NOTICE_WITHIN):
                    say(str(self._first_error() or RankLost()))
                    os._exit(1)

        threading.Thread(target=watch, name="milemark-ranks", daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def _first_error(self) -> MilemarkError | None:
        for _, connection in self._others:
            with suppress(EOFError, OSError):
                if connection.poll(LAST_WORDS):
                    error: MilemarkError = connection.recv()
                    return error
        return None

    def close(self) -> None:
        for process, connection in self._others:
            process.kill()
            process.join()
            connection.close()
        self._folder.cleanup()
