"""Recognising a segmentation dataset from its path."""

import re
from pathlib import Path

from voxloom.datasets.labelled import DatasetSettings, SegmentationData
from voxloom.datasets.own_folder import open_own_folder
from voxloom.datasets.semantickitti import find_sequences, open_semantickitti
from voxloom.datasets.streets import simulated_streets
from voxloom.errors import InputError


def open_segmentation(data: str, settings: DatasetSettings | None = None) -> SegmentationData:
    """The dataset at a path; or, for `simulated` and `simulated:N`, generated streets with N training scans."""
    path = Path(data)
    if not data:
        raise InputError("No data was given. Add --data PATH, or --data simulated to try generated streets.")
    if not path.exists():
        if simulated := re.fullmatch(r"simulated(?::(\d+))?", data):
            return simulated_streets(int(simulated[1] or 64))
        raise InputError(f"{path} does not exist. Check --data.")
    if find_sequences(path):
        return open_semantickitti(path)
    return open_own_folder(path, settings or DatasetSettings())
