"""Score the built-in `aerial` beside PDAL's SMRF; and, with --own, a model of one's own on a changed survey.

`pdal` must be on the PATH (conda-forge has it). Triples are the IoU of ground, vegetation and building, over points
whose true class is 2 to 6.
"""

import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import DATA, arguments_of, hardware, report, run_command

import voxloom
from voxloom.datasets.simulated.aerial import LANDS, UNSEEN_SEED, simulated_survey
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.segment.prediction.segmenter import Segmenter

CLASSES = {"ground": 2, "vegetation": 5, "building": 6}
TOWN = "fr_montpellier_77060_627760.laz"
FEWEST = 200
"""A class with fewer points in a tile is not scored there."""


def merged(classes: np.ndarray) -> np.ndarray:
    return np.where(np.isin(classes, (3, 4)), 5, classes)


def ious(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    truth, found = merged(truth), merged(found)
    scored = np.isin(truth, list(CLASSES.values()))
    pairs = [(truth[scored] == each, found[scored] == each) for each in CLASSES.values()]
    return np.array([(a & b).sum() / (a | b).sum() if a.sum() >= FEWEST else np.nan for a, b in pairs])


def text(scores: np.ndarray) -> str:
    return " / ".join("  -  " if np.isnan(each) else f"{each:.3f}" for each in scores)


def unclassified(cloud: PointCloud) -> PointCloud:
    return cloud.with_fields(classification=np.ones(len(cloud), np.uint8))


def delivered(model: str, cloud: PointCloud, folder: Path) -> tuple[np.ndarray, float]:
    """The classes in the file that the command writes, and its CPU seconds."""
    voxloom.write_points(folder / "in.laz", unclassified(cloud))
    seconds = run_command("segment", model, folder / "in.laz", "--out", folder / "out.laz", "--overwrite")[1]
    return voxloom.read_points(folder / "out.laz").fields["classification"], seconds


def smrf(cloud: PointCloud, folder: Path) -> np.ndarray:
    """SMRF's ground, with its defaults. Of the rest, what split a pulse is vegetation, and all else is building."""
    voxloom.write_points(folder / "in.laz", unclassified(cloud).with_fields(row=np.arange(len(cloud), dtype=np.int32)))
    flags = ["--readers.las.use_eb_vlr=true", "--writers.las.extra_dims=row=int32", "--writers.las.minor_version=4"]
    subprocess.run(
        ["pdal", "translate", folder / "in.laz", folder / "smrf.las", "smrf", *flags], check=True, capture_output=True
    )
    result, ground = voxloom.read_points(folder / "smrf.las").fields, np.empty(len(cloud), bool)
    assert np.array_equal(np.sort(result["row"]), np.arange(len(cloud)))
    ground[result["row"]] = result["classification"] == 2  # It reorders the points.
    return np.select([ground, cloud.fields["number_of_returns"] > 1], [2, 5], 6)


def sloped(cloud: PointCloud) -> PointCloud:
    return replace(cloud, xyz=cloud.xyz + np.outer(cloud.xyz[:, 0] - cloud.xyz[:, 0].min(), [0, 0, 0.4]))


def score_tiles(model: str, tiles: dict[str, PointCloud], folder: Path) -> np.ndarray:
    """(3 methods, 3 classes) means: the model, SMRF and calling everything ground."""
    rows = []
    for name, cloud in tiles.items():
        truth, (ours, seconds) = cloud.fields["classification"], delivered(model, cloud, folder)
        peer = ious(truth, smrf(cloud, folder)) if shutil.which("pdal") else np.full(3, np.nan)
        rows.append([ious(truth, ours), peer, ious(truth, np.full(len(cloud), 2))])
        print(f"  {name:<34} {text(rows[-1][0])}   SMRF {text(peer)}   {len(cloud):>7,} points in {seconds:.1f} s")
    return np.ma.filled(np.ma.masked_invalid(rows).mean(axis=0), np.nan)


def read_folder(name: str, pattern: str = "*.laz") -> dict[str, PointCloud]:
    return {file.stem: voxloom.read_points(file) for file in sorted((DATA / name).glob(pattern))}


def other_surveys(model: str, folder: Path) -> None:
    ours, peer, trivial = score_tiles(model, read_folder("aerial-other"), folder)
    for index, (name, goal) in enumerate(zip(CLASSES, (round(peer[0], 3), 0.90, 0.92), strict=True)):
        report(
            f"aerial-other, {name}", ours[index], goal, note=f"SMRF {peer[index]:.3f}; all ground {trivial[index]:.3f}"
        )
    errors = []
    for name, cloud in read_folder("isprs").items():
        truth = cloud.fields["classification"] == 2
        labellings = delivered(model, cloud, folder)[0], smrf(cloud, folder), np.full(len(cloud), 2)
        errors.append([100 * np.mean(truth != (each == 2)) for each in labellings])
        print(f"  {name:<34} {errors[-1][0]:.1f}% wrong   SMRF {errors[-1][1]:.1f}%")
    ours, peer, trivial = np.mean(errors, axis=0)
    report("isprs, % of points wrong", ours, 4.0, at_most=True, note=f"SMRF {peer:.2f}; all ground {trivial:.1f}")
    town = voxloom.read_points(DATA / "aerial-open" / TOWN)
    flat, steep = (
        score_tiles(model, {name: each}, folder)[0] for name, each in (("town", town), ("40%", sloped(town)))
    )
    report("a town on a 40% slope, worst class", steep.min(), 0.88)
    report("  the most that a class loses", (flat - steep).max(), 0.03, at_most=True)


def own_model(folder: Path) -> None:
    """Four Montpellier tiles train, and the next is scored."""
    tiles = list(read_folder("aerial-open", "fr_montpellier*").values())
    (folder / "own").mkdir()
    for index, tile in enumerate(tiles[:4]):
        voxloom.write_points(folder / "own" / f"{index}.laz", tile)
    flags = ["--data", folder / "own", "--out", folder / "run", "--steps", 500, "--dataset.holdout", 0]
    run_command("train", "minkunet-small", *flags)
    model, tile = voxloom.load(folder / "run"), tiles[4]
    assert isinstance(model, Segmenter)
    changed = {
        "as it is": tile,
        "on a 40% slope": sloped(tile),
        "with intensity / 8": tile.with_fields(intensity=tile.fields["intensity"] // 8),
        "in feet, unstated": PointCloud(tile.xyz / 0.3048, colors=tile.colors, fields=tile.fields),
    }
    goal = 0.88
    for name, cloud in changed.items():
        try:
            scores = ious(tile.fields["classification"], model.classes.to_ids(model.predict(cloud), 0))
        except InputError as error:
            print(f"own model, the next tile {name}: refused. {error}")
            continue
        report(f"own model, the next tile {name}", scores.mean(), goal, note=text(scores))
        goal = round(scores.mean() - 0.05, 3) if cloud is tile else goal
    print(f"SMRF on that tile: {text(ious(tile.fields['classification'], smrf(tile, folder)))}")


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--held-out", action="store_true", help="score only the data on which settings are chosen")
    parser.add_argument("--own", action="store_true")
    arguments = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.tiny:
            tiles = {"simulated": simulated_survey(UNSEEN_SEED, "suburb", 2, 80)}
            ours, _, trivial = score_tiles(arguments.model, tiles, folder)
            assert ours[0] > max(0.9, trivial[0]), ours
        elif arguments.held_out:
            tiles = {f"simulated {land}": simulated_survey(UNSEEN_SEED + seed, land) for seed, land in enumerate(LANDS)}
            tiles |= read_folder("aerial-open", TOWN) | read_folder("aerial-open", "fr_0299*")
            print(f"means: {text(score_tiles(arguments.model, tiles, folder)[0])}")
        elif arguments.own:
            own_model(folder)
        else:
            other_surveys(arguments.model, folder)


if __name__ == "__main__":
    main()
