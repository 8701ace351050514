"""A whole survey: seams, speed beside PDAL's SMRF, memory, workers, many tiles, and the terrain raster.

Large surveys are copies of six adjoining real tiles, mirrored so that their edges meet. `pdal` must be on the PATH.
Usage: python benchmarks/survey.py [seams] [speed] [memory] [workers] [tiles] [terrain] [--tiny]
"""

import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import rasterio
from harness import DATA, arguments_of, hardware, report, run_command
from scipy import ndimage

import voxloom
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey

HELD_OUT = "fr_montpellier_77060_627760.laz"


def town(folder: Path, tiny: bool) -> laspy.LasData:
    if tiny:
        voxloom.write_points(folder / "town.laz", simulated_survey(UNSEEN_SEED, "suburb", 2, 60))
        return laspy.read(folder / "town.laz")
    tiles = [laspy.read(path) for path in sorted((DATA / "aerial-open").glob("fr_montpellier*"))]
    tiles = [laspy.convert(tile, point_format_id=8, file_version="1.4") for tile in tiles[::-1]]
    for tile in tiles:
        tile.change_scaling(tiles[0].header.scales, tiles[0].header.offsets)
    points = laspy.PackedPointRecord(np.concatenate([tile.points.array for tile in tiles]), tiles[0].point_format)
    return laspy.LasData(tiles[0].header, points)


def unclassified(source: laspy.LasData, rows: np.ndarray | slice = slice(None)) -> laspy.LasData:
    copy = laspy.LasData(source.header, laspy.PackedPointRecord(source.points.array[rows].copy(), source.point_format))
    copy.classification[:] = 1
    return copy


def mirrored(source: laspy.LasData, index: int, across: int) -> laspy.LasData:
    copy = unclassified(source)
    for name, step in zip("XY", divmod(index, across), strict=True):
        low, side = source[name].min(), np.ptp(source[name]) + 1
        copy[name] = low + step * side + (side - 1 - (source[name] - low) if step % 2 else source[name] - low)
    return copy


def write_large(path: Path, source: laspy.LasData, points: int) -> int:
    copies = round(points / len(source.points))
    with laspy.open(path, "w", header=source.header) as writer:
        for index in range(copies):
            writer.write_points(mirrored(source, index, round(copies**0.5)).points)
    return copies * len(source.points)


def segment(source: Path, out: Path, *flags: object) -> tuple[float, float, float]:
    """Seconds by the wall clock, CPU seconds and peak gigabytes."""
    start = time.perf_counter()
    _, seconds, gigabytes = run_command("segment", "aerial", source, "--out", out, *flags)
    return time.perf_counter() - start, seconds, gigabytes


def pdal(*stages: object) -> float:
    """The CPU seconds of a pipeline."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps(stages, default=str), text=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def seams(source: laspy.LasData, folder: Path) -> None:
    unclassified(source).write(folder / "whole.laz")
    (folder / "cut").mkdir()
    places = sum(
        weight * ((source[name] - source[name].min()) * 4 // (np.ptp(source[name]) + 1))
        for name, weight in (("X", 4), ("Y", 1))
    )
    for place in np.unique(places):
        unclassified(source, places == place).write(folder / "cut" / f"{place}.laz")
    segment(folder / "whole.laz", folder / "whole-out.laz")
    whole = np.asarray(laspy.read(folder / "whole-out.laz").classification)
    for name, flags, goal in (("joined", [], 99.8), ("separate", ["--separate"], None)):
        segment(folder / "cut", folder / name, *flags)
        same = [
            laspy.read(folder / name / f"{place}.laz").classification == whole[places == place]
            for place in np.unique(places)
        ]
        report(f"16 files against one, {name}: % of labels equal", 100 * np.concatenate(same).mean(), goal)
        assert goal is None or np.concatenate(same).mean() > 0.99


def speed(source: laspy.LasData, folder: Path, sizes: tuple[int, ...] = (5_000_000,)) -> None:
    peaks = []
    for size in sizes:
        count = write_large(folder / "large.las", source, size)
        _, seconds, gigabytes = segment(folder / "large.las", folder / f"{size}.laz")
        with laspy.open(folder / f"{size}.laz") as reader:
            assert reader.header.point_count == count and {2, 5, 6} <= set(reader.read_points(400_000).classification)
        report(f"{count:,} points: peak GB", gigabytes, 1.5, at_most=True, note=f"{seconds:.1f} CPU seconds")
        peaks.append(gigabytes)
        if size == sizes[0]:
            peer = pdal(folder / "large.las", {"type": "filters.smrf"}, folder / "smrf.laz")
            report("  time, against SMRF", seconds / peer, 1, at_most=True, note=f"SMRF {peer:.1f} s")
    if len(peaks) > 1:
        report("  memory, the larger against the smaller", peaks[1] / peaks[0], 1.2, at_most=True)


def memory(source: laspy.LasData, folder: Path) -> None:
    speed(source, folder, (5_000_000, 50_000_000))


def write_tiles(folder: Path, source: laspy.LasData, count: int) -> Path:
    folder.mkdir()
    for index in range(count):
        mirrored(source, index, round(count**0.5)).write(folder / f"{index}.laz")
    return folder


def workers(source: laspy.LasData, folder: Path) -> None:
    tiles = write_tiles(folder / "tiles", source, 25)
    os.environ["RAYON_NUM_THREADS"] = "1"  # Or one worker's LAZ codec would use the second core.
    one, two = (segment(tiles, folder / str(jobs), "--jobs", jobs)[0] for jobs in (1, 2))
    assert all(
        (folder / "1" / each.name).read_bytes() == (folder / "2" / each.name).read_bytes() for each in tiles.iterdir()
    )
    report("two workers against one", one / two, 1.7, note=f"{one:.0f} s and {two:.0f} s")


def tiles(source: laspy.LasData, folder: Path) -> None:
    small = unclassified(
        source, np.flatnonzero((source.x < source.x.min() + 50) & (source.y < source.y.min() + 50))[::16]
    )
    few, many = (
        segment(write_tiles(folder / f"in{count}", small, count), folder / f"out{count}")[1] for count in (100, 1000)
    )
    assert len(list((folder / "out1000").glob("*.laz"))) == 1000
    report("1,000 tiles against 100: time", many / few, 11, at_most=True, note=f"{few:.0f} s and {many:.0f} s")
    report("  repeating the finished job, seconds", segment(folder / "in1000", folder / "out1000")[1])


def terrain(source: laspy.LasData, folder: Path) -> None:
    """Scored on the one tile of the town that the model did not train on."""
    unclassified(source).write(folder / "raw.laz")
    segment(folder / "raw.laz", folder / "classified.laz")
    run_command("raster", folder / "classified.laz", "--out", folder / "rasters")
    ground = {"type": "filters.range", "limits": "Classification[2:2]"}
    mesh = {"type": "filters.delaunay"}, {"type": "filters.faceraster", "resolution": 1}
    pdal(
        folder / "raw.laz",
        {"type": "filters.smrf"},
        ground,
        *mesh,
        {"type": "writers.raster", "filename": folder / "smrf.tif"},
    )
    tile = laspy.read(DATA / "aerial-open" / HELD_OUT)
    x, y, z = tile.xyz[tile.classification == 2].T
    for name, path in (("ours", folder / "rasters" / "terrain.tif"), ("SMRF and a TIN", folder / "smrf.tif")):
        with rasterio.open(path) as raster:
            columns, rows = ~raster.transform * (x, y)
            heights = raster.read(1, masked=True).filled(np.nan)
        errors = 100 * np.abs(
            ndimage.map_coordinates(heights, [rows - 0.5, columns - 0.5], order=1, mode="nearest") - z
        )
        for level, goal in ((0.5, 4), (0.99, 25)):
            note = f"{np.isnan(errors).mean():.1%} without data"
            report(f"terrain, {name}: cm at {level:.0%}", np.nanquantile(errors, level), goal, at_most=True, note=note)


def main() -> None:
    parts = {each.__name__: each for each in (seams, speed, memory, workers, tiles, terrain)}
    parser = arguments_of(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args()
    print(hardware())
    for name in ["seams"] if arguments.tiny else arguments.parts or [name for name in parts if name != "speed"]:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](town(Path(folder), arguments.tiny), Path(folder))


if __name__ == "__main__":
    main()
