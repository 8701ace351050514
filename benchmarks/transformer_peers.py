"""PTv3 and LitePT as their authors compute them, from a state dict in their layout: on spconv and torch's attention."""

from collections.abc import Mapping
from itertools import count, takewhile

import numpy as np
import spconv.pytorch as spconv
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.ops.curves import reference

RUN = 1024


class Peer:
    """The released PTv3, or LitePT-S, with nuScenes' preprocessing."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {key.removeprefix("backbone."): value for key, value in weights.items()}
        self.lite = "enc.enc0.block0.conv.0.weight" in self.weights
        self.convolutions = {}
        for key, weight in self.weights.items():
            if weight.ndim == 5:
                with torch.device("meta"):
                    layer = spconv.SubMConv3d(weight.shape[4], len(weight), weight.shape[1], bias=False)
                layer.weight, layer.indice_key = torch.nn.Parameter(weight), f"side {weight.shape[1]}"
                self.convolutions[key.removesuffix(".weight")] = layer.eval()

    @torch.no_grad()
    def probabilities(self, sweep: np.ndarray) -> Tensor:
        """(N, classes) for (N, 4) positions and intensities from 0 to 1."""
        cells = np.floor(sweep[:, :3].astype(np.float64) / 0.05).astype(np.int64)
        cells, first, inverse = np.unique(cells - cells.min(axis=0), axis=0, return_index=True, return_inverse=True)
        level = _Level(torch.from_numpy(cells))
        x = self._convolve("embedding.stem.conv", torch.from_numpy(sweep[first]), level)
        x, skips = self._activate("embedding.stem.norm", x), []
        for stage in range(5):
            if stage:
                coarse, parents = (level.cells // 2).unique(dim=0, return_inverse=True)
                skips.append((x, level, parents))
                x, level = self._linear(f"enc.enc{stage}.down.proj", x), _Level(coarse)
                x = torch.segment_reduce(x[parents.argsort()], "max", lengths=parents.bincount())
                x = self._activate(f"enc.enc{stage}.down.norm.0", x)
            x = self._blocks(f"enc.enc{stage}", x, x, level)
        for stage in reversed(range(4)):
            (skip, level, parents), up = skips.pop(), f"dec.dec{stage}.up"
            skip = self._activate(f"{up}.proj_skip.1", self._linear(f"{up}.proj_skip.0", skip))
            x = skip + self._activate(f"{up}.proj.1", self._linear(f"{up}.proj.0", x))[parents]
            x = self._blocks(f"dec.dec{stage}", x, skip, level)
        return self._linear("seg_head", x).softmax(dim=1)[inverse]

    def _blocks(self, stage: str, x: Tensor, source: Tensor, level: "_Level") -> Tensor:
        blocks = (f"{stage}.block{index}." for index in count())
        present = takewhile(lambda block: any(key.startswith(block) for key in self.weights), blocks)
        for index, block in enumerate(present):
            name = block + ("conv" if self.lite else "cpe")
            if f"{name}.0" in self.convolutions:
                found = self._convolve(f"{name}.0", x if self.lite else source, level)
                x = x + self._norm(f"{name}.2", self._linear(f"{name}.1", found))
            else:
                x = self._norm(f"{block}norm0.0", x)
            if f"{block}attn.qkv.weight" in self.weights:
                qkv = self._linear(f"{block}attn.qkv", self._norm(f"{block}norm1.0", x))
                x = x + self._linear(f"{block}attn.proj", self._attend(qkv, level, index % 4))
                hidden = functional.gelu(self._linear(f"{block}mlp.0.fc1", self._norm(f"{block}norm2.0", x)))
                source = self._linear(f"{block}mlp.0.fc2", hidden)
                x = x + source
        return x

    def _attend(self, qkv: Tensor, level: "_Level", curve: int) -> Tensor:
        order, width = level.order(curve, spare=self.lite), 18 if self.lite else 16
        qkv = qkv[order].unflatten(1, (3, -1, width))
        if self.lite:
            angles = level.cells[order][:, None, None, :, None] / 100 ** (torch.arange(3) / 3)
            u, v = qkv[:, :2].unflatten(3, (3, 2, 3)).unbind(4)
            turned = [u * angles.cos() - v * angles.sin(), v * angles.cos() + u * angles.sin()]
            qkv[:, :2] = torch.stack(turned, dim=4).flatten(3)
        whole, mixed = len(qkv) // RUN * RUN, []
        for rows in (qkv[:whole].unflatten(0, (whole // RUN, RUN)), qkv[None, -RUN:]):
            mixed.append(functional.scaled_dot_product_attention(*rows.permute(2, 0, 3, 1, 4)).transpose(1, 2))
        runs, last = (each.flatten(0, 1).flatten(1) for each in mixed)
        return torch.cat([runs, last[len(last) - (len(qkv) - whole) :]])[order.argsort()]

    def _convolve(self, name: str, x: Tensor, level: "_Level") -> Tensor:
        level.sparse = self.convolutions[name](level.sparse.replace_feature(x))
        return level.sparse.features + self.weights.get(f"{name}.bias", 0)  # spconv adds a bias only on a GPU.

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._pair(name))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[1:], *self._pair(name))

    def _activate(self, name: str, x: Tensor) -> Tensor:
        mean, variance = self.weights[f"{name}.running_mean"], self.weights[f"{name}.running_var"]
        return functional.gelu(functional.batch_norm(x, mean, variance, *self._pair(name), eps=1e-3))


class _Level:
    """One stage's cells, with spconv's maps and the orders that have been found for them."""

    def __init__(self, cells: Tensor) -> None:
        self.cells, self._orders = cells, {}
        indices, shape = functional.pad(cells, (1, 0)).int(), (cells.amax(dim=0) + 96).tolist()
        self.sparse = spconv.SparseConvTensor(torch.zeros(len(cells), 1), indices, shape, 1)

    def order(self, curve: int, spare: bool) -> Tensor:
        if curve not in self._orders:
            depths = torch.full((len(self.cells),), int(self.cells.max() + spare).bit_length())
            codes = reference.curve_codes(self.cells, depths, hilbert=curve >= 2, transposed=curve % 2 == 1)
            self._orders[curve] = codes.argsort()
        return self._orders[curve]
