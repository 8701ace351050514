"""The views of a registration."""

import numpy as np

from voxloom.report.sections import Layer, Scene, Section

_SOURCE, _TARGET = (235, 125, 35), (50, 120, 200)


def before_and_after(
    source: np.ndarray, target: np.ndarray, moved: np.ndarray, caption: str, after: str = "After"
) -> list[Section]:
    """Two (N, 3) clouds before and after the source has moved. If too far apart, they are shown side by side."""
    fixed, note = Layer("target", target, color=_TARGET), "The source is orange and the target is blue."
    offset = np.median(target, axis=0) - np.median(source, axis=0)
    size = max(np.ptp(xyz, axis=0).max() for xyz in (source, target))
    shown = source
    if np.linalg.norm(offset) > 3 * size:
        shown = source + offset - [size, 0, 0]
        note += f" They lie {np.linalg.norm(offset):,.6g} units apart, so the source is drawn nearer."
    return [
        Scene("Before", [Layer("source", shown, color=_SOURCE), fixed], caption=note),
        Scene(after, [Layer("source", moved, color=_SOURCE), fixed], caption=caption),
    ]
