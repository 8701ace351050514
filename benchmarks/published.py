"""Imported LitePT-S and PTv3 on one real sweep, on one thread, beside the same networks on spconv. Weights are random.

Usage: python benchmarks/published.py [NAME...]
"""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import arguments_of, hardware, lidar_sweep, report
from torch import Tensor
from transformer_peers import Peer

import voxloom
from voxloom.importing.convert import import_checkpoint
from voxloom.importing.releases import RELEASES


def random_weight(key: str, shape: tuple[int, ...]) -> Tensor:
    """Of a size that keeps the features near 1."""
    values = 2 * torch.rand(shape) - 1
    if len(shape) > 1:
        return values * math.sqrt(3 / math.prod(shape[1:]))
    return 1 + 0.2 * values if key.endswith(("weight", "running_var")) else 0.1 * values


def compare(name: str, sweep: np.ndarray, folder: Path) -> None:
    weights = {key: random_weight(key, shape) for key, shape in RELEASES[name].forms[0].shapes.items()}
    torch.save({"state_dict": weights}, folder / "model_best.pth")
    import_checkpoint(folder / "model_best.pth", name, folder / f"{name}.safetensors")
    model, peer = voxloom.load(folder / f"{name}.safetensors", device="cpu"), Peer(weights)

    def ours(rows: np.ndarray) -> np.ndarray:
        return model.probabilities(voxloom.PointCloud(rows[:, :3], fields={"intensity": 255 * rows[:, 3]}))

    answers, seconds = [], []
    for call in (ours, peer.probabilities):
        call(sweep[:200])  # Loads the kernels.
        start = time.process_time()
        answers.append(np.asarray(call(sweep)))
        seconds.append(time.process_time() - start)
    error = np.abs(answers[0] - answers[1]).max()
    assert error < 1e-3, f"the probabilities differ by {error:.2g}"
    note = f"{seconds[0]:.1f} s against {seconds[1]:.1f} s; probabilities within {error:.0e}"
    report(f"{name}, against spconv and torch", seconds[1] / seconds[0], 2, note=note)
    model.precision = "int8"
    ours(sweep[:200])
    start = time.process_time()
    kept = (ours(sweep).argmax(axis=1) == answers[1].argmax(axis=1)).mean()
    narrow = time.process_time() - start
    assert kept > 0.9, f"int8 keeps only {kept:.0%} of the labels"
    note = f"{narrow:.1f} s; {kept:.1%} of its random labels kept"
    report(f"{name} in int8, against the same", seconds[1] / narrow, 4 if "litept" in name else None, note=note)


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("names", nargs="*", default=["litept-nuscenes", "ptv3-nuscenes"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # With more, spconv's results on a CPU are wrong.
    torch.manual_seed(0)
    sweep = lidar_sweep(arguments.tiny)[: 400 if arguments.tiny else None]
    print(f"{hardware()}; {len(sweep):,} points, CPU time")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names[: 1 if arguments.tiny else None]:
            compare(name, sweep, Path(folder))


if __name__ == "__main__":
    main()
