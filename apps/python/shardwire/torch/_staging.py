"""Moves ids, vectors and gradients between a model's device and the host memory that tables use.

On CUDA the copies go through pinned memory on a side stream, so that they overlap with kernels.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._arrays import Array


@functools.cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


def host_tensor(
    shape: Sequence[int], device: torch.device, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """Uninitialised host memory that suits copies to and from `device`."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def to_device(host: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Does not wait: the device's current stream waits for the copy instead."""
    if device.type != "cuda":
        return host.to(device)
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    with torch.cuda.stream(side):
        moved = host.to(device, non_blocking=True)
    main.wait_stream(side)
    moved.record_stream(main)
    return moved


class HostCopy:
    """A contiguous copy of a tensor on its way to the host. A CPU tensor is used as it is."""

    def __init__(self, tensor: torch.Tensor) -> None:
        tensor = tensor.detach().contiguous()
        self._arrived: Any = None
        if tensor.device.type != "cuda":
            self._host = tensor.cpu()
            return
        self._host = host_tensor(tensor.shape, tensor.device, tensor.dtype)
        side = _side_stream(tensor.device)
        side.wait_stream(torch.cuda.current_stream(tensor.device))
        with torch.cuda.stream(side):
            self._host.copy_(tensor, non_blocking=True)
        tensor.record_stream(side)
        self._arrived = side.record_event()

    def tensor(self) -> torch.Tensor:
        """Waits for the copy."""
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._host

    def array(self) -> Array:
        return self.tensor().numpy()


def to_host(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Starts all copies before it waits for any, so that it waits for the device only once."""
    return [copy.tensor() for copy in [HostCopy(tensor) for tensor in tensors]]
