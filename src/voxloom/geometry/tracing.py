"""Keeping `torch.compile` out of code that it cannot trace."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """`torch.compiler.disable`, without importing the compiler, which takes seconds.

    The shapes of sparse tensors depend on their values, and the kernels are not torch's, so a compiled model runs a
    function with this mark as it is, and compiles what lies around it.
    """
    disabled: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo.eval_frame" not in sys.modules:
            return function(*arguments, **options)
        if not disabled:
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*arguments, **options)

    # The compiler keeps what it learns with a function's code, and gives up on code that it sees in too many forms.
    wrapper: Any = call
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    return cast(Function, call)
