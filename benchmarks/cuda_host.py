"""The host's time for a step of the CUDA back end, on a machine without a GPU.

Tensors are on PyTorch's `meta` device, which holds no values, so any wait for a result would fail.
The driver is a stand-in that does nothing. A real one adds its own time for each launch.
"""

import argparse
import statistics
import time
from types import SimpleNamespace
from unittest import mock

import torch

from benchmarks.towns import logged_town
from milemark.sim.backends import cuda_launch
from milemark.sim.backends.cuda import CudaBackend
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator


class IdleDriver:
    """Answers every call with success, and counts the launches."""

    CUresult = cuda_launch.driver.CUresult
    launches = 0

    def _succeed(self, *_: object) -> tuple[object, int]:
        return self.CUresult.CUDA_SUCCESS, 0

    cuInit = cuDeviceGet = cuDevicePrimaryCtxRetain = _succeed
    cuCtxPushCurrent = cuCtxPopCurrent = _succeed

    def cuLaunchKernel(self, *_: object) -> tuple[object, int]:
        self.launches += 1
        return self._succeed()


def microseconds(sim: Simulator, reuses_outputs: bool, steps: int) -> float:
    actions = torch.zeros(len(sim), 2, device=sim.device)
    result = sim.step(actions, restart=True)
    seconds = []
    for _ in range(steps):
        started = time.perf_counter()
        result = sim.step(actions, restart=True, out=result if reuses_outputs else None)
        seconds.append(time.perf_counter() - started)
    return 1e6 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps, driver = parser.parse_args().steps, IdleDriver()
    scene = logged_town(0)
    with (
        mock.patch.object(cuda_launch, "driver", driver),
        mock.patch.object(cuda_launch.Context, "_load"),
        mock.patch.object(torch.Tensor, "is_cuda", property(lambda tensor: tensor.is_meta)),
        mock.patch("torch.cuda.current_stream", lambda _: SimpleNamespace(cuda_stream=0)),
        mock.patch("milemark.sim.simulator.open_backend", lambda *_: CudaBackend("meta")),
    ):
        for task in ("goal", "route"):
            sim = Simulator([scene], SimConfig(task=task))
            before = driver.launches
            reusing, fresh = (microseconds(sim, reuses, steps) for reuses in (True, False))
            launches = (driver.launches - before) // (2 * (steps + 1))
            print(f"{task}: {reusing:.0f} us with out=, {fresh:.0f} without; {launches} launches")


if __name__ == "__main__":
    main()
