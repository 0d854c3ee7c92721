"""The gradient that a GradScaler sees for a module that has no stand-in parameter."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


class AnchorGradient(torch.Tensor):
    """Two floats on the CPU: the sum of the module's gradients, and 1.

    A GradScaler sees any overflow in the first, and unscaling leaves its factor in the second.
    """

    found_inf: torch.Tensor | None = None  # The scaler's own flag, once it has looked.

    @staticmethod
    def of(total: float) -> "AnchorGradient":
        with np.errstate(over="ignore"):
            return torch.from_numpy(np.array([total, 1], np.float32)).as_subclass(AnchorGradient)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") == "_amp_foreach_non_finite_check_and_unscale_":
            # A scaler on a GPU copies its two arguments to the CPU without waiting for them.
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            for gradient in args[0]:
                gradient.found_inf = args[1]
        inherited: Any = super().__torch_function__
        return inherited(func, types, args, kwargs)
