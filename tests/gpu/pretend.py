"""A pretended GPU, which finds device mistakes on a machine that has none.

Its tensors live on the CPU but say that they are on "cuda". Mixing them with others fails as it would on a GPU, and
whatever would make the host wait for one is listed. It says nothing about speed, autocast or CUDA's own kernels.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
_MAY_MIX = {"copy_", "_foreach_copy_", "__set__", "__deepcopy__", "_has_compatible_shallow_copy_type"}
_MAY_MIX |= {"view_as", "reshape_as", "expand_as", "new_tensor"}
_WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "new_tensor"}
_WAITS |= {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_Generator = torch.Generator
_ON_GPU = weakref.WeakSet()  # Storages. It outlives each pretence, as cached tensors do.


def _tensors(*values):
    found = []
    for each in values:
        if isinstance(each, torch.Tensor):
            found += [each] if each.layout == torch.strided else []
        elif isinstance(each, list | tuple | dict):
            found += _tensors(*(each.values() if isinstance(each, dict) else each))
    return found


class _CudaGenerator(_Generator):
    device = CUDA


class _Generators(type):
    def __call__(cls, device="cpu"):
        return _CudaGenerator() if torch.device(device).type == "cuda" else _Generator()

    def __instancecheck__(cls, value):
        return isinstance(value, _Generator)


class PretendedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in _ON_GPU

    def adopt(self, result):
        with torch._C.DisableTorchFunction():
            _ON_GPU.update(each.untyped_storage() for each in _tensors(result))
        return result

    def __torch_function__(self, func, kinds, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        here = bool(args) and isinstance(args[0], torch.Tensor) and self.holds(args[0])
        if name == "__get__" and here and (attribute := func.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[attribute]
        if name in ("numpy", "__array__") and here:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, here, args, kwargs)
        inputs = _tensors(args, kwargs)
        on_gpu = any(map(self.holds, inputs))
        if on_gpu:
            self._check(name, here, args, inputs)
            self.waits += [name] if _waits(name, args, kwargs) else []
        if name != "_parse_to" and kwargs.get("device") is not None:
            on_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if on_gpu else kwargs["device"]
            if name in ("tensor", "as_tensor", "asarray") and not (here and on_gpu):
                self.waits += [name] if on_gpu or here else []
                result = func(*args, **kwargs)
                result = result if name == "tensor" else result.clone()
                return self.adopt(result) if on_gpu else result
        if kwargs.get("generator") is not None and isinstance(kwargs["generator"], _CudaGenerator) != on_gpu:
            raise RuntimeError(f"{name} got a generator of another device.")
        result = func(*args, **kwargs)
        return self.adopt(result) if on_gpu and (here or name not in _MAY_MIX) else result

    def _move(self, name, here, args, kwargs):
        tensor, *rest = args
        copy, blocking = kwargs.pop("copy", False), not kwargs.get("non_blocking")
        if name in ("cuda", "cpu"):
            there, dtype, layout = name == "cuda", None, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*rest, **kwargs)
            there = here if device is None else device.type == "cuda"
            there = self.holds(rest[0]) if rest and isinstance(rest[0], torch.Tensor) else there
        self.waits += [name] if there != here and (blocking or here) else []
        options = {"copy": copy or there != here, "memory_format": layout or torch.preserve_format}
        result = tensor.to(dtype or tensor.dtype, **options)
        return self.adopt(result) if there else result

    def _check(self, name, here, args, inputs):
        strays = [each for each in inputs if each.ndim and not self.holds(each)]
        if name in ("__getitem__", "__setitem__"):  # Indices may come from the host, and so may what fills a slice.
            indices = _tensors(args[1])
            strays = [each for each in _tensors(args[2:]) if indices and each.ndim and self.holds(each) != here]
            strays += [each for each in indices if each.ndim and self.holds(each) and not here]
        if strays and name not in _MAY_MIX:
            raise RuntimeError(f"{name} expected all tensors on one device, but found cuda:0 and cpu.")


def _waits(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):
        return any(each.dtype == torch.bool or not each.ndim for each in _tensors(args[1]))
    if name == "repeat_interleave":
        return "output_size" not in kwargs and not isinstance(args[-1], int)
    return name in _WAITS or (name == "where" and len(args) == 1)


@contextlib.contextmanager
def pretended_gpu(capability=(8, 0)):
    """Inside, "cuda" is the pretended GPU. Gives the object whose `waits` lists the calls that would wait for it."""
    mode, run_backward = PretendedGpu(), torch.autograd._engine_run_backward
    apply = torch.autograd.function.BackwardCFunction.apply

    def backward(roots, *arguments, **options):
        """Torch leaves modes before a backward pass, but our own gradient functions must see the GPU too."""
        if not any(map(mode.holds, _tensors(roots))):
            return run_backward(roots, *arguments, **options)
        watched = lambda node, *gradients: apply(node, *mode.adopt(gradients))  # noqa: E731
        with mode, mock.patch.object(torch.autograd.function.BackwardCFunction, "apply", watched):
            return run_backward(roots, *arguments, **options)

    with (
        mock.patch.object(torch.autograd, "_engine_run_backward", backward),
        mock.patch.object(torch.cuda, "get_device_capability", lambda *_: capability),
        mock.patch.object(torch, "Generator", _Generators("Generator", (), {})),
        mode,
    ):
        yield mode


@contextlib.contextmanager
def pretended_machine():
    """Inside, commands too find the pretended GPU, as one without 16-bit arithmetic or Triton."""
    answers = {"is_available": True, "device_count": 1, "is_bf16_supported": True}
    with (
        mock.patch.object(torch.cuda, "device", contextlib.nullcontext),
        mock.patch.multiple(torch.cuda, **{name: mock.Mock(return_value=each) for name, each in answers.items()}),
        pretended_gpu(capability=(6, 0)) as mode,
    ):
        yield mode
