"""A full-size MinkUNet training step in half precision, maps included, on simulated scans at 5 cm.

Its peers are the PyTorch reference and, where it is installed, spconv-triton. `scripts/gpu-check` runs this.

Usage: python benchmarks/gpu.py [--scans N] [--voxels N] [--repeats N] [--device DEVICE] [--tiny]
"""

import importlib
import importlib.util
from collections.abc import Callable

import torch
from harness import arguments_of, best_times, check, hardware, report
from minkunet_peers import SpconvUNet, plain_pytorch
from torch import Tensor, nn

import voxloom
from voxloom.datasets.simulated.streets import street_scan
from voxloom.ops.sparse_conv import choice
from voxloom.segment.backbones.minkunet import NetworkSettings, build_network

GOALS = {"the reference": 3.0, "spconv-triton": 1.2}


def simulated_batch(scans: int, most: int | None, device: torch.device) -> tuple[Tensor, Tensor]:
    clouds = [street_scan(seed).cloud for seed in range(scans)]
    xyz = [torch.from_numpy(cloud.xyz[cloud.valid]).float() for cloud in clouds]
    batch = torch.cat([torch.full((len(points),), index) for index, points in enumerate(xyz)])
    cells = voxloom.ops.voxelize(torch.cat(xyz), 0.05, batch=batch)
    features = torch.cat([torch.cat(xyz)[cells.first] / 20, torch.rand(len(cells.first), 1)], dim=1)
    return (cells.coords - cells.coords.amin(dim=0))[:most].to(device), features[:most].to(device)


def training_step(module: nn.Module, predict: Callable[[], Tensor], labels: Tensor) -> Callable[[], Tensor]:
    """The learning rate is zero, so that every step of every peer has the same answer."""
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.0, fused=True)

    def step() -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=labels.is_cuda):
            logits = predict()
            loss = nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if labels.is_cuda:
            torch.cuda.synchronize(labels.device)
        return logits.float()

    return step


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("--scans", type=int, default=4)
    parser.add_argument("--voxels", type=int, help="keep only this many")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu only tries the script, in float32")
    if parser.parse_args().tiny:
        parser.set_defaults(scans=1, voxels=200, repeats=1, device="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    coords, features = simulated_batch(options.scans, options.voxels, options.device)
    labels = torch.randint(19, (len(coords),), device=options.device)
    network = build_network(NetworkSettings(dropout=0.0), 4, 19).to(options.device)
    ours = training_step(network, lambda: network(voxloom.SparseVoxels(coords, features)).logits, labels)
    steps = {"ours": ours, "the reference": plain_pytorch()(ours)}
    if coords.is_cuda and importlib.util.find_spec("spconv_triton"):
        peer = SpconvUNet(network, importlib.import_module("spconv_triton.pytorch")).to(options.device)
        steps["spconv-triton"] = training_step(peer, lambda: peer(coords, features), labels)
    else:
        print("spconv-triton needs a GPU and must be installed, so it is left out.")
    print(f"{torch.cuda.get_device_name(options.device) if coords.is_cuda else hardware()}; {len(coords)} voxels")
    if coords.is_cuda:
        assert choice.kernels_for(features.half()) != choice.REFERENCE, "this GPU is too old for the Triton kernels"
        assert choice.gpu_kernels(coords.device, torch.half, 32, 32, "convolve", tolerance=5e-3), (
            "Triton cannot be used"
        )
    for step in steps.values():
        check(ours(), step(), 0.05)
    times = best_times(steps, repeats=options.repeats)
    if not coords.is_cuda:
        print("The answers agree. Times on a CPU say nothing about the goals, so none is given.")
        return
    report("milliseconds a scan", 1e3 * times["ours"] / options.scans)
    for name in list(steps)[1:]:
        note = f"{1e3 * times[name] / options.scans:.1f} ms a scan"
        report(f"training step, against {name}", times[name] / times["ours"], GOALS[name], note=note)


if __name__ == "__main__":
    main()
