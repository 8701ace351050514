"""Make the weights of the built-in model `aerial` again, from open tiles and simulated surveys.

    python scripts/train_aerial.py --open-tiles aerial-open --work runs/aerial

It takes about 80 minutes on one core, and continues if it is stopped. The tiles are those that docs/aerial.md lists.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import ndimage

import voxloom
from voxloom.cli.main import main as command
from voxloom.datasets.segmentation.sketches import sketches_of
from voxloom.datasets.simulated.aerial import simulated_survey
from voxloom.engine.model_file import read_model, write_model
from voxloom.geometry.cloud import PointCloud
from voxloom.io.asprs import BUILDING, GROUND, HIGH_VEGETATION
from voxloom.io.hub import BUILT_IN
from voxloom.segment.survey.delivery import delivered_classes
from voxloom.segment.terrain import find_terrain, ground_spacing

HELD_OUT = ("fr_montpellier_77060_627760", "fr_0299_6802_thinned")
SIMULATED = 60
PIECE = 130_000
UNLABELLED, WATER, BRIDGE, AHN_STRUCTURE = 255, 9, 17, 26
TALLEST = 30.0
"""The stature, in metres, of the tallest stands in the data. Much taller things in a file without a unit mean feet."""
CREDIT = (
    "Trained on tiles of IGN, LiDAR HD, Licence Ouverte Etalab 2.0, and of Actueel Hoogtebestand Nederland, open data, "
    "with their producers' classes; and on simulated surveys."
)
LIMITS = (
    "For airborne LiDAR and drone surveys of 0.2 points a square metre or more. It knows three classes: vehicles, "
    "fences and wires come out as vegetation, bridges as building, and water as ground."
)
STAGES = {"clean": ["--steps", "6500"], "rough": ["--steps", "1500", "--optimizer.lr", "0.0025"]}
CONFIG = """\
preset: minkunet-small
voxel_size: 0.5
features: [terrain_heights, echoes]
crop: 11000
balance: 0.2
dataset: {classes: {2: ground, 5: vegetation, 3: vegetation, 4: vegetation, 6: building}}
augment: {mix: 0.25, paste: 0.0}
model: {dropout: 0.05}
best: {metric: null}
every: {validate: 1000, preview: 1000, save: 250}
"""


def three_classes(name: str, cloud: PointCloud) -> PointCloud:
    """A producer's tile with water as ground, bridges as buildings, and low clutter as vegetation."""
    cloud = cloud.select(~np.isin(cloud.fields["classification"], (66, 67)))  # IGN's virtual and doubtful points.
    given, xyz = cloud.fields["classification"], cloud.xyz - cloud.xyz.min(axis=0)
    heights = find_terrain(xyz, ground_spacing(xyz)).heights
    split = cloud.fields["number_of_returns"] > 1
    # AHN leaves vegetation unclassified, with some ground, and with walls and roofs that its map lacks.
    clutter = (heights > 0.3) & ((heights < 2.2) | (split & name.startswith("nl_")))
    cases = {
        GROUND: np.isin(given, (GROUND, WATER)),
        HIGH_VEGETATION: np.isin(given, (3, 4, 5)) | ((given == 1) & clutter),
        BUILDING: np.isin(given, (BUILDING, BRIDGE)) | ((given == AHN_STRUCTURE) & name.startswith("nl_delft")),
    }
    fields = {name: cloud.fields[name] for name in ("return_number", "number_of_returns")}
    classes = np.select(list(cases.values()), list(cases), UNLABELLED).astype(np.uint8)
    return PointCloud(xyz, fields={**fields, "classification": classes})


def pieces(cloud: PointCloud) -> Iterator[PointCloud]:
    """Halves, and halves of those, so that a large tile is drawn more often than a small one."""
    if len(cloud) <= PIECE or np.ptp(cloud.xyz[:, :2], axis=0).max() < 90:
        yield cloud
        return
    along = cloud.xyz[:, np.ptp(cloud.xyz[:, :2], axis=0).argmax()]
    for half in (along < np.median(along), along >= np.median(along)):
        yield from pieces(cloud.select(half))


def write_data(tiles: Path, data: Path) -> None:
    for part in ("train", "val"):
        (data / part).mkdir(parents=True, exist_ok=True)
    for tile in sorted(tiles.glob("*.laz")):
        parts = list(pieces(three_classes(tile.stem, voxloom.read_points(tile))))
        if "farmland" in tile.stem or "afsluitdijk" in tile.stem:  # Nearly all bare ground, or water.
            parts = sorted(parts, key=lambda part: np.mean(part.fields["classification"] == GROUND))[:2]
        if tile.stem.startswith("fr_") and tile.stem not in HELD_OUT:  # Their vegetation is labelled: draw them twice.
            parts += [replace(part, xyz=part.xyz[:, [1, 0, 2]]) for part in parts]
        folder = data / ("val" if tile.stem in HELD_OUT else "train")
        for number, part in enumerate(parts):
            voxloom.write_points(folder / f"{tile.stem}_{number}.laz", part)
    for seed in range(SIMULATED):
        voxloom.write_points(data / "train" / f"simulated_{seed}.laz", simulated_survey(seed))


def roughened(cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
    """As an older sensor sees it, or over tussocks and litter. What grows within that roughness counts as ground."""
    sigma, classes = rng.uniform(0.04, 0.15), cloud.fields["classification"]
    heights = delivered_classes(cloud.xyz, classes)[1]
    classes = np.where((classes == HIGH_VEGETATION) & (heights < 0.12 + 1.5 * sigma), GROUND, classes).astype(np.uint8)
    bumps = ndimage.gaussian_filter(rng.standard_normal((256, 256)), 1.0, mode="wrap")
    places = (cloud.xyz[:, :2] / rng.uniform(0.3, 1.5)).T
    lumps = ndimage.map_coordinates(bumps / bumps.std(), places, order=1, mode="grid-wrap") * (classes != BUILDING)
    noise = sigma * (rng.uniform(0.4, 1) * rng.standard_normal(len(cloud)) + rng.random() * lumps)
    return replace(cloud, xyz=cloud.xyz + np.outer(noise, [0, 0, 1])).with_fields(classification=classes)


def write_rough_data(clean: Path, data: Path) -> None:
    """The same tiles and some more sparse hill towns, of which over half are roughened."""
    rng = np.random.default_rng(0)
    shutil.copytree(clean / "val", data / "val", dirs_exist_ok=True)
    files = [file for file in sorted((clean / "train").iterdir()) if "simulated" not in file.stem or rng.random() < 0.4]
    lands = ("village", "city", "mountain", "village", "forest")
    more = (simulated_survey(SIMULATED + n, lands[n % 5], np.exp(rng.uniform(-1.7, 1)), 260) for n in range(20))
    for number, cloud in enumerate(chain(map(voxloom.read_points, files), more)):
        voxloom.write_points(data / "train" / f"{number}.laz", roughened(cloud, rng) if rng.random() < 0.55 else cloud)


def publish(run: Path, tiles: Path, out: Path) -> None:
    """With sketches of the tiles as their producers give them, so that `evaluate` never scores those."""
    card, weights = read_model(run)
    sources = [voxloom.read_points(tile) for tile in sorted(tiles.glob("*.laz")) if tile.stem not in HELD_OUT]
    training = card["training_data"] | {"name": "LiDAR HD, AHN and simulated surveys"}
    training["sketches"] = [*training["sketches"], *(each for cloud in sources for each in sketches_of(cloud, 64))]
    profile = card["profile"] | {"airborne": True, "ground_spacings": (0.08, 2.2), "statures": (3.0, TALLEST)}
    write_model(
        out, weights, card | {"training_data": training, "profile": profile, "credit": CREDIT, "limits": LIMITS}
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open-tiles", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=BUILT_IN["aerial"])
    arguments = parser.parse_args()
    work, start = arguments.work, []
    if not (config := work / "aerial.yaml").exists():
        write_data(arguments.open_tiles, work / "clean")
        write_rough_data(work / "clean", work / "rough")
        config.write_text(CONFIG)
    for stage, flags in STAGES.items():
        run = work / f"{stage}-run"
        if code := command(["train", str(config), "--data", str(work / stage), "--out", str(run), *flags, *start]):
            return code
        start = ["--init", str(run)]
    publish(run, arguments.open_tiles, arguments.out)
    return 0


if __name__ == "__main__":
    sys.exit(main())
