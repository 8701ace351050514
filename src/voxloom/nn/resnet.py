"""ResNet (He et al., 2016) as a feature extractor, with the parameter names of timm and torchvision."""

import pickle
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.errors import InputError, suggest
from voxloom.io.hub import fetch_model

_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet(nn.Module):
    """From (B, 3, H, W) RGB in 0..1 to a list of feature maps, at strides 4, 8, 16 and 32, with `channels` each.

    Feature (i, j) at stride s is centred on pixel (s * i, s * j). Weights are random until `load_pretrained`.
    """

    def __init__(self, name: str = "resnet18", *, stages: int = 4) -> None:
        super().__init__()
        if name not in _BLOCKS:
            raise InputError(f"Unknown backbone '{name}'. {suggest(name, _BLOCKS)}")
        self.name = name
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        bottleneck = name == "resnet50"
        self.channels = tuple((256 if bottleneck else 64) << stage for stage in range(stages))
        for stage, (before, width) in enumerate(zip((64, *self.channels), self.channels, strict=False)):
            blocks = [_Block(before, width, 2 if stage else 1, bottleneck)]
            blocks += [_Block(width, width, 1, bottleneck) for _ in range(_BLOCKS[name][stage] - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.mean = nn.Buffer(torch.tensor(_MEAN)[:, None, None], persistent=False)
        self.deviation = nn.Buffer(torch.tensor(_DEVIATION)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.bn1(self.conv1((images - self.mean) / self.deviation))
        features = [functional.max_pool2d(x.relu_(), 3, 2, 1)]
        for stage in range(len(self.channels)):
            features.append(self.get_submodule(f"layer{stage + 1}")(features[-1]))
        return features[1:]

    def load_pretrained(self, source: str | Path | None = "hub") -> "ResNet":
        """Take ImageNet weights from the Hugging Face `hub`, or from a file of timm's or torchvision's, or `none`."""
        if source is None or source == "none":
            return self
        path = _download(self.name) if source == "hub" else Path(source).expanduser()
        weights, own = read_weights(path), self.state_dict()
        for name, value in own.items():
            if not name.endswith("num_batches_tracked") and getattr(weights.get(name), "shape", None) != value.shape:
                raise InputError(f"{path} does not hold the weights of {self.name}: '{name}' is absent or differs.")
        self.load_state_dict({name: weights.get(name, value) for name, value in own.items()})
        return self


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        plain = [(before, after, 3, stride), (after, after, 3, 1)]
        narrowed = [(before, after // 4, 1, 1), (after // 4, after // 4, 3, stride), (after // 4, after, 1, 1)]
        self.depth = 3 if bottleneck else 2
        for number, (inputs, outputs, size, step) in enumerate(narrowed if bottleneck else plain, 1):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, size, step, size // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or before != after:
            self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = self.get_submodule(f"bn{number}")(self.get_submodule(f"conv{number}")(y))
            y = y.relu_() if number < self.depth else y
        return (y + self.downsample(x)).relu_()


def _download(name: str) -> Path:
    try:
        return fetch_model(f"hf://timm/{name}.a1_in1k", refresh=False)
    except InputError as error:
        raise InputError(f"{error} The backbone's weights may be a file, or `none` for random ones.") from None


def read_weights(path: Path) -> dict[str, Tensor]:
    """The named tensors of a .safetensors or .pth file, on the CPU. No code from the file is run."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the backbone's weights as a file, `hub` or `none`.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        OSError,
        EOFError,
        ValueError,
        TypeError,
    ):
        raise InputError(f"{path} is damaged or holds no weights. Name a ResNet's .safetensors or .pth file.") from None
