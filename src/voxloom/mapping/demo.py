"""The mapping demo: drive round a simulated block in traffic, and map it from the raw scans."""

from pathlib import Path
from typing import Any

import numpy as np

from voxloom.datasets.simulated.drive import Drive, Sweep
from voxloom.io.points import write_points
from voxloom.mapping.files import CLOUD, POSES, write_map
from voxloom.mapping.page import map_sections
from voxloom.mapping.pipeline import build_map
from voxloom.mapping.scores import label_scores, trajectory_error
from voxloom.progress import track
from voxloom.report.sections import Text
from voxloom.segment.demo import train_on_streets

OUTPUTS = r"poses\.txt|scans\.csv|map\.ply|simulated-scans/\d{4}\.ply"


def demo(out: Path, steps: int = 160, scans: int = 104) -> dict[str, Any] | None:
    model = train_on_streets(out / "run", steps)
    if model is None:
        return None
    drive, paths, checks = Drive(lap=100, size=(48.0, 42.0)), [], dict[int, Sweep]()
    for index in track(range(scans), "Simulating scans"):
        sweep = drive[index]
        paths.append(out / "simulated-scans" / f"{index:04d}.ply")
        write_points(paths[-1], sweep.scan.cloud)
        checks |= {index: sweep} if index % 10 == 0 else {}
    found = build_map(paths, model=model)
    truth = np.linalg.inv(drive.pose(0)) @ np.array([drive.pose(index) for index in range(len(paths))])
    error, (single, voted) = trajectory_error(found.poses, truth), label_scores(found, model, checks)
    story = (
        f"A simulated car drove round a block in traffic. From its {len(paths)} raw scans alone, the trajectory is off "
        f"by {100 * error:.1f} cm (root mean square). A small MinkUNet, trained for {steps} steps on other simulated "
        f"streets, labels single scans with a mean IoU of {single:.2f}; voted across scans, that is {voted:.2f}. "
        "Simulated streets are far easier than real ones. "
        "To repeat it: voxloom map simulated-scans --model run --out again"
    )
    write_map(out, found, [Text("What happened", story), *map_sections(found, truth)], mesh=False)
    return {
        "simulated trajectory error, metres": error,
        "simulated single-scan miou": single,
        "simulated voted miou": voted,
        "loop closures": len(found.loops),
        "poses": out / POSES,
        "map": out / CLOUD,
    }
