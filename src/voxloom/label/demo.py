"""The labelling demo: ReDAL and full supervision on simulated streets, for the same steps."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.engine.run import train
from voxloom.label import results
from voxloom.label.simulate import EVERY_LABEL, SimulateTask, for_simulation, surveyor_of
from voxloom.report.page import write_page
from voxloom.report.sections import Text
from voxloom.segment.presets import PRESETS

OUTPUTS = None


def demo(out: Path, steps: int = 70, scans: int = 12) -> dict[str, Any] | None:
    preset = PRESETS["minkunet-small"][1]
    model = replace(preset.model, encoder=(16, 32, 32, 48), decoder=(32, 32, 16, 16))
    settings = replace(
        for_simulation(preset, preset), data=f"simulated:{scans}", model=model, first_strategy="diversity"
    )
    settings = replace(settings, steps=steps, rounds=3, batch_size=2, crop=4000)
    outcomes = {}
    for name, changes in {"redal": {}, results.SUPERVISED: EVERY_LABEL}.items():
        outcomes[name] = train(
            SimulateTask, replace(settings, **changes), out / name, _origin={"task": "label-simulate"}
        )
        if not outcomes[name].finished:
            return None
    redal, supervised = outcomes.values()
    data, share = open_segmentation(settings.data), results.labelled_share(redal.state)
    story = (
        f"A simulated annotator labelled {share:.1%} of {scans} simulated LiDAR scans in three rounds. On held-out "
        f"streets a tiny network has a mean IoU of {redal.metrics['miou']:.2f} with the regions that ReDAL chose, and "
        f"{supervised.metrics['miou']:.2f} with every label, after {redal.step} steps each. So few steps show how the "
        "loop works, and are far too few for either to reach its best."
    )
    views = results.round_views(redal.state, data, surveyor_of(redal.state, settings, data))
    sections = [Text("What happened", story), *results.summary([redal.state, supervised.state]), *views]
    write_page(out / "report.html", "voxloom: choosing what to label", sections)
    scores = {f"simulated miou, {name}": outcome.metrics["miou"] for name, outcome in outcomes.items()}
    return {"labelled share": share, **scores, "model": out / "redal"}
