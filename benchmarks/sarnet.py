"""Train `sarnet-small` by its default command, and score it on places that it has not seen, beside what learns nothing.

Usage: python benchmarks/sarnet.py [--folder DIR] [--steps N] [--pairs N] [--network-pairs N] [KIND...], or --tiny.
It takes about 25 CPU minutes. Repeating the command continues the run.

SemanticKITTI's sequences 02, 06 and 08 are held out. A pair is two of their scans, six or nine frames apart. Its source
is then turned by up to 45 degrees about each axis, and moved by up to 5 m along each.
A pose is right within 5 degrees and 2 m.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from harness import DATA, arguments_of, hardware, report, run_command
from registration_pairs import SEQUENCES, Pair, points
from scipy.spatial.transform import Rotation

import voxloom
from voxloom.datasets.registration.layouts import open_pairs
from voxloom.datasets.registration.places import Points, valid_points
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.street_pairs import street_pair
from voxloom.datasets.simulated.streets import UNSEEN_SEED
from voxloom.engine.metrics_logger import read_records
from voxloom.geometry.poses import move, pose_of
from voxloom.io.text.poses import read_pose
from voxloom.register import align
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.surface import prepare, thinned
from voxloom.register.sarnet.model import Registrar
from voxloom.register.sarnet.network import SARNet
from voxloom.register.sarnet.protocol import sector

HELD_OUT = ("02", "06", "08")
_TINY = "--model.stages 8,8 --model.blocks 16 --model.width 16 --protocol.points 512 --validation-pairs 1 --steps 2"

Scans = tuple[Points, Points, np.ndarray]
"""A source, a target and the true pose. Points of movable classes have the label -1."""
Method = Callable[[Pair, Scans], tuple[np.ndarray, bool | None]]
"""Gives a pose and, if it has a verdict, whether it vouches for it."""


def static(scan: Points, movable: tuple[bool, ...]) -> Points:
    return scan._replace(labels=np.where(np.array(movable)[scan.labels], -1, scan.labels))


def real_scans() -> Iterator[Scans]:
    data = open_pairs(str(SEQUENCES.parent), "places")
    places = {place.name: place for place in (*data.train, *data.test)}
    for frames, sequence in itertools.cycle(
        itertools.product([(9, 0), (0, 9), (6, 0), (0, 6), (9, 3), (3, 9)], HELD_OUT)
    ):
        source, target = (places[f"{sequence}/{frame:06d}"] for frame in frames)
        truth = np.linalg.inv(target.world_from_lidar) @ source.world_from_lidar
        yield static(source.read(), data.movable), static(target.read(), data.movable), truth


def simulated_scans(traffic: float = 0.9, lidar: Lidar | None = None) -> Iterator[Scans]:
    movable = open_pairs("simulated:1", "places").movable
    for seed in itertools.count(UNSEEN_SEED):
        source, target, truth = street_pair(seed, lidar, apart=6.0 + seed % 10, traffic=traffic)
        yield static(valid_points(source), movable), static(valid_points(target), movable), truth


def other_sensor_scans() -> Iterator[Scans]:
    folder = DATA / "pairs" / "small-gicp"
    source, target = (
        Points(xyz, np.zeros(len(xyz), int)) for xyz in (points(folder / name) for name in ("source.ply", "target.ply"))
    )
    return itertools.repeat((source, target, read_pose(folder / "T_target_source.txt")))


@dataclass(frozen=True)
class Kind:
    scans: Callable[[], Iterator[Scans]]
    width: float = 360.0
    stagger: float = 0.0
    goal: float | None = None
    labelled: bool = True

    def pairs(self, count: int, seed: int) -> Iterator[tuple[Pair, Scans]]:
        for index, (source, target, truth) in enumerate(itertools.islice(self.scans(), count)):
            rng = np.random.default_rng([seed, index])
            start, angles = rng.uniform(0, 360), rng.uniform(-45, 45, 3)
            source, target = sector(source, start, self.width), sector(target, start + self.stagger, self.width)
            motion = pose_of(Rotation.from_euler("XYZ", angles, degrees=True).as_matrix(), rng.uniform(-5, 5, 3))
            pair = Pair(str(index), move(motion, source.xyz), target.xyz, truth @ np.linalg.inv(motion), 5.0, 2.0)
            yield pair, (source, target, truth)


KINDS = {
    "real": Kind(real_scans, goal=0.95),
    "cropped": Kind(real_scans, 240, 90, goal=0.8),
    "low-overlap": Kind(real_scans, 180, 135),
    "other-sensor": Kind(other_sensor_scans, 240, 90, labelled=False),
    "simulated-traffic": Kind(simulated_scans),
}


def principal_axes(pair: Pair, _: Scans) -> tuple[np.ndarray, None]:
    """Centroid onto centroid and axes onto axes, in whichever of four ways puts the most points on the target."""
    source, target = prepare(pair.source, 1.0), prepare(pair.target, 1.0)
    ours, theirs = (np.linalg.eigh(np.cov(each.xyz.T))[1] for each in (source, target))
    turns = [theirs * signs @ ours.T for signs in itertools.product((1, -1), repeat=3)]
    poses = [pose_of(r, target.xyz.mean(axis=0) - r @ source.xyz.mean(axis=0)) for r in turns if np.linalg.det(r) > 0]
    return max(poses, key=lambda pose: (target.nearest(move(pose, thinned(source.xyz, 1000)), 1) >= 0).sum()), None


def icp(pair: Pair, _: Scans) -> tuple[np.ndarray, None]:
    source, target = prepare(pair.source, 1.0).informative(1000), prepare(pair.target, 1.0)
    return refine(source, target, np.eye(4), max_distances=(12.0, 6.0, 3.0, 1.5), steps=20), None


def search(pair: Pair, **options: object) -> tuple[np.ndarray, bool]:
    result = align(pair.source, pair.target, **options)
    return result.target_from_source, result.ok


def methods_of(model: Registrar) -> dict[str, Method]:
    torch.manual_seed(0)
    blank = SARNet(model.network.settings, model.network.movable.tolist()).eval()
    untrained = Registrar(blank, model.classes, model.points, model.voxel_size)
    return {
        "network": lambda pair, _: (model.predict(pair.source, pair.target), None),
        "untrained network": lambda pair, _: (untrained.predict(pair.source, pair.target), None),
        "principal axes": principal_axes,
        "ICP from the identity": icp,
        "search": lambda pair, _: search(pair),
        "search with the network": lambda pair, _: search(pair, hint=model.predict(pair.source, pair.target)),
        "search with true labels": lambda pair, scans: search(
            pair, source_labels=scans[0].labels, target_labels=scans[1].labels
        ),
    }


def compare(name: str, kind: Kind, methods: dict[str, Method], count: int, network_count: int, seed: int) -> None:
    methods = {key: each for key, each in methods.items() if kind.labelled or "labels" not in key}
    has_goal = kind.goal is not None and "network" in methods
    outcomes: dict[str, list[tuple[float, ...]]] = {key: [] for key in methods}
    for index, (pair, scans) in enumerate(kind.pairs(max(count, network_count if has_goal else 0), seed)):
        for key in methods if index < count else ["network"]:
            start = time.process_time()
            pose, ok = methods[key](pair, scans)
            assert np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-6)
            verdict = np.nan if ok is None else ok
            outcomes[key].append((pair.solved_by(pose), verdict, time.process_time() - start, *pair.errors(pose)))
    for key, rows in outcomes.items():
        right, ok, seconds, degrees, metres = np.array(rows, float)[:count].T
        note = f"median {np.median(degrees):.2f} degrees, {np.median(metres):.2f} m, {np.median(seconds):.2f} s"
        if not np.isnan(ok).any():
            note += f"; {(right * ok).sum():.0f} right and {((1 - right) * ok).sum():.0f} wrong called ok"
        print(f"{name}, {key}: {right.sum():.0f} of {len(right)} right; {note}", flush=True)
    if has_goal:
        right, _, _, degrees, metres = np.array(outcomes["network"], float).T
        note = f"{len(right)} pairs; {((degrees < 2) & (metres < 0.5)).mean():.2f} within 2 degrees and 0.5 m"
        report(f"{name}: the network's share that is right", right.mean(), kind.goal, note=note)


def train(run: Path, data: object, *flags: str) -> Registrar:
    _, seconds, _ = run_command("train", "sarnet-small", "--data", data, "--out", run, *flags)
    note = f"of {read_records(run)[-1]['step']} steps in all"
    report("CPU minutes of training, in this start", seconds / 60, 120, at_most=True, note=note)
    return voxloom.load(run, device="cpu")


def training_data(folder: Path) -> Path:
    """The dataset without the held-out places."""
    (folder / "sequences").mkdir(parents=True, exist_ok=True)
    for sequence in SEQUENCES.iterdir():
        if sequence.name not in HELD_OUT and not (folder / "sequences" / sequence.name).exists():
            (folder / "sequences" / sequence.name).symlink_to(sequence.resolve(), target_is_directory=True)
    return folder


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)}")
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmark-sarnet"))
    parser.add_argument("--pairs", type=int, default=18, help="of each kind, for every method")
    parser.add_argument("--network-pairs", type=int, default=108, help="of real and cropped ones, for the network")
    parser.add_argument("--steps", type=int, help="instead of the preset's")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(hardware())
    if arguments.tiny:
        with tempfile.TemporaryDirectory() as folder:
            model = train(Path(folder) / "run", "simulated:2", *_TINY.split())
        kind = Kind(lambda: simulated_scans(0.0, Lidar(beams=24, columns=400, max_range=40.0)))
        compare("simulated", kind, methods_of(model), 1, 1, 0)
        pair, _ = next(kind.pairs(1, 0))
        assert pair.solved_by(search(pair)[0]) and not pair.solved_by(np.eye(4))
        return
    flags = ["--steps", str(arguments.steps)] if arguments.steps else []
    model = train(arguments.folder / "run", training_data(arguments.folder / "training"), *flags)
    for name in arguments.kinds or KINDS:
        compare(name, KINDS[name], methods_of(model), arguments.pairs, arguments.network_pairs, arguments.seed)


if __name__ == "__main__":
    main()
