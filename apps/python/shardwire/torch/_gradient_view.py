"""What a stand-in parameter gives as its `grad`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from . import _norms

if TYPE_CHECKING:
    from ._stand_in import StandIn

_METADATA = {
    *("__get__", "__hash__", "__len__", "detach_", "dim", "element_size", "empty_like"),
    *("get_device", "is_complex", "is_contiguous", "is_floating_point", "nelement", "numel"),
    *("requires_grad_", "size", "stride", "zeros_like"),
}
_NORMS = frozenset(("norm", "linalg_norm", "linalg_vector_norm", "_foreach_norm"))
_MULTIPLY = frozenset(("mul", "multiply", "__mul__", "__rmul__", "__imul__"))
_DIVIDE = frozenset(("div", "divide", "true_divide", "__truediv__", "__itruediv__", "__idiv__"))
_CLAMPS = frozenset(("clamp", "clip", "clamp_min", "clamp_max"))


def _is_scalar(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return not isinstance(value, GradientView) and value.numel() == 1
    return isinstance(value, int | float)


class GradientView(torch.Tensor):
    """A tensor of one element, the norm of a table's gradient, which is computed when it is read.

    Operations that scale, clamp or zero it go to the table's gradient. Any other change raises.
    """

    owner: weakref.ref[StandIn]
    multiplier: (
        Any  # Not 1 in the result of `grad * x`, which changes nothing until it is assigned.
    )

    @staticmethod
    def of(stand_in: StandIn, multiplier: Any = 1.0) -> GradientView:
        unused = torch.full((1,), torch.nan, dtype=stand_in.dtype, device=stand_in.device)
        view = unused.as_subclass(GradientView)
        view.owner, view.multiplier = weakref.ref(stand_in), multiplier
        return view

    def _stand_in(self) -> StandIn:
        if (stand_in := self.owner()) is None:
            raise RuntimeError("this is the gradient of a table whose module no longer exists")
        return stand_in

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        is_data = getattr(getattr(func, "__self__", None), "__name__", "") == "data"
        if name == "detach" or (name == "__get__" and is_data):
            return args[0]
        if name in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return _unscale(func, *args)
        if name.startswith("_foreach_") and name.endswith("_"):
            return _change_each(func, name.removeprefix("_foreach_"), *args, **kwargs)
        if args and isinstance(args[0], cls):
            result = args[0]._operate(name, args[1:], kwargs)
            if result is not None:
                return result
        return _call_with_norms(func, name, args, kwargs)

    def _operate(self, name: str, args: Any, kwargs: Any) -> GradientView | None:
        """Returns None for an operation that only needs the norm."""
        stand_in = self._stand_in()
        is_in_place = name in ("__imul__", "__idiv__", "__itruediv__") or (
            name.endswith("_") and not name.endswith("__")
        )
        verb = name if name.endswith("__") else name.removesuffix("_")
        if verb in _MULTIPLY | _DIVIDE and len(args) == 1 and _is_scalar(args[0]) and not kwargs:
            factor = args[0] if verb in _MULTIPLY else 1 / args[0]
            if not is_in_place:
                return GradientView.of(stand_in, self.multiplier * factor)
            if self is stand_in._view:
                stand_in._gradient.scale(factor)
            else:
                self.multiplier = self.multiplier * factor
        elif name == "zero_" and self is stand_in._view:
            stand_in._clear_gradient(keeps_flag=True)
        elif is_in_place and verb in _CLAMPS and self is stand_in._view:
            getattr(_norms.whole_rows(stand_in, "be clamped"), name)(*args, **kwargs)
        elif name == "__set__":
            if not isinstance(args[0], GradientView):
                stand_in._refuse("be assigned a tensor")
            stand_in.grad = args[0]
        elif "all_reduce" in name:
            stand_in._refuse("be all-reduced, since the table sums all workers' gradients itself")
        else:
            return None
        return self


def _unscale(func: Callable[..., Any], gradients: Any, found_inf: Any, inverse_scale: Any) -> None:
    """A GradScaler checks each table's overflow flag in place of its gradient."""
    checked = []
    for gradient in gradients:
        if isinstance(gradient, GradientView):
            gradient._stand_in()._gradient.scale(inverse_scale)
            gradient = gradient._stand_in()._overflow_flag
        checked.append(gradient)
    func(checked, found_inf, inverse_scale)


def _change_each(
    func: Callable[..., Any], method: str, tensors: Any, *args: Any, **kwargs: Any
) -> None:
    """Splits an in-place `torch._foreach_` function between views and other tensors."""
    lists = [each for each in (tensors, *args) if isinstance(each, list | tuple)]
    has_view = [
        any(isinstance(item, GradientView) for item in row) for row in zip(*lists, strict=True)
    ]

    def pick(argument: Any, which: Any) -> Any:
        return [argument[i] for i in which] if isinstance(argument, list | tuple) else argument

    if plain := [i for i, is_special in enumerate(has_view) if not is_special]:
        func(*(pick(each, plain) for each in (tensors, *args)), **kwargs)
    for i in (i for i, is_special in enumerate(has_view) if is_special):
        own = (each[i] if isinstance(each, list | tuple) else each for each in args)
        getattr(tensors[i], method)(*own, **kwargs)


def _call_with_norms(func: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
    """Calls `func` with each view replaced by a plain tensor that holds its norm."""
    order = None
    if name in _NORMS:
        order = args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p"))
    replaced: list[tuple[GradientView, torch.Tensor]] = []

    def replace(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(replace, value))
        if not isinstance(value, GradientView):
            return value
        stand_in = value._stand_in()
        norm = _norms.norm(stand_in, 2.0 if order in (None, "fro") else float(order))
        with torch.inference_mode(False):  # Such a tensor would not count its changes.
            plain = torch.full((1,), norm, dtype=stand_in.dtype, device=stand_in.device)
            replaced.append((value, plain * abs(value.multiplier)))
        return replaced[-1][1]

    result = func(*replace(args), **{key: replace(value) for key, value in kwargs.items()})
    for view, plain in replaced:
        if plain._version != 0:
            view._stand_in()._refuse(f"be changed by {name}")
        if (
            isinstance(result, torch.Tensor)
            and result.data_ptr() == plain.data_ptr()
            and result.shape == (1,)
        ):
            return view  # Such as `grad.view(-1)`, through which the caller may go on to scale it.
    if name in ("numpy", "__array__"):
        result.flags.writeable = False
    return result
