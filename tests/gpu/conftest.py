"""Triton kernels run on a GPU where there is one, and otherwise in Triton's interpreter."""

import types

import numpy as np
import pytest
import torch


def kernels_of(module):
    from triton.runtime import JITFunction

    return {name: value for name, value in vars(module).items() if isinstance(value, JITFunction)}


@pytest.fixture(scope="module")
def device(request):
    """Where the kernels of the test module's `gpu` can run."""
    if torch.cuda.is_available():
        yield torch.device("cuda", torch.cuda.current_device())
        return
    import triton.language as tl
    from triton.runtime import interpreter

    dot = interpreter.InterpreterBuilder.create_dot

    def widened(value):
        if value.dtype != tl.bfloat16:
            return value
        return interpreter.TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    with pytest.MonkeyPatch.context() as patch:
        # The interpreter would multiply the bits of bfloat16 values as integers.
        patch.setattr(
            interpreter.InterpreterBuilder,
            "create_dot",
            lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest),
        )
        for name, kernel in request.module.KERNELS.items():
            patch.setattr(request.module.gpu, name, interpreter.InterpretedFunction(kernel.fn))
        yield torch.device("cpu")


@pytest.fixture
def compile_for(request, monkeypatch):
    """Make launches compile for an architecture instead of running. Gives the list that their results are put in."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    class Compiling:
        def __init__(self, kernel, results):
            self.kernel, self.results = kernel, results

        def __getitem__(self, grid):
            return lambda *args, **kwargs: self.results.append(self.kernel.run(*args, grid=grid, warmup=True, **kwargs))

    def start(architecture):
        pretended = types.SimpleNamespace(
            get_current_device=lambda: f"sm_{architecture}",
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
        monkeypatch.setattr(driver, "_active", pretended)
        results = []
        for name, kernel in request.module.KERNELS.items():
            monkeypatch.setattr(request.module.gpu, name, Compiling(kernel, results))
        return results

    return start
