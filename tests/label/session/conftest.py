import shutil

import numpy as np
import pytest

import voxloom
from voxloom.datasets.segmentation.partial import read_partial
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.label import Session

CLASSES = {2: "ground", 5: "vegetation", 6: "building"}


class Town:
    """Two simulated tiles without classes, and a person who knows those."""

    def __init__(self, folder, truth):
        self.pool, self.dataset, self.truth = folder / "pool", folder / "labels", truth

    def session(self, **options):
        return Session(self.pool, self.dataset, **{"classes": CLASSES} | options)

    def true_class(self, region):
        return CLASSES[np.bincount(self.truth[region.scan.name][region.rows]).argmax()]

    def answer(self, session, count=1, who=""):
        regions = []
        for _ in range(count):
            regions.append(session.next(who))
            session.answer(regions[-1], self.true_class(regions[-1]), who)
        return regions

    def stored(self):
        """The class numbers on disk, by (scan, row)."""
        dataset = read_partial(self.dataset)
        labels = {scan.name: dataset.labels(key) for key, scan in dataset.scans.items()}
        return {
            (name, int(row)): int(number) for name, each in labels.items() for row, number in zip(*each, strict=True)
        }

    def expected(self, regions):
        numbers = {name: number for number, name in CLASSES.items()}
        given = [(each, numbers[self.true_class(each)]) for each in regions]
        return {(each.scan.name, int(row)): number for each, number in given for row in each.rows}

    def accuracy(self, session):
        found = [session.predictions(scan, np.arange(len(self.truth[scan.name])))[0] for scan in session.scans]
        return np.mean(np.concatenate(found) == np.concatenate([self.truth[scan.name] for scan in session.scans]))


@pytest.fixture(scope="session")
def _town(tmp_path_factory):
    folder, truth = tmp_path_factory.mktemp("town"), {}
    for index in range(2):
        cloud, name = simulated_survey(UNSEEN_SEED + index, "suburb", 2, 80), f"tile é {index}.las"
        cloud = cloud.select(np.isin(cloud.fields["classification"], (2, 3, 4, 5, 6)))
        truth[name] = np.where(np.isin(cloud.fields["classification"], (3, 4)), 5, cloud.fields["classification"])
        voxloom.write_points(folder / "pool" / name, cloud.with_fields(classification=np.ones(len(cloud), np.uint8)))
    return folder, truth, tmp_path_factory.mktemp("regions")


@pytest.fixture
def town(_town, tmp_path, monkeypatch, _own_cache):
    folder, truth, regions = _town
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "regions").symlink_to(regions)  # Cut once for all the tests.
    monkeypatch.setenv("VOXLOOM_CACHE", str(cache))
    return Town(shutil.copytree(folder, tmp_path / "town"), truth)
