"""A stand-in for a person with an editor. It knows the true class of a point only by the point's position."""

import numpy as np
from scipy.spatial import KDTree

from tests.segment.fixtures import small_scan
from voxloom import PointCloud, read_points, write_points
from voxloom.datasets.labelled import IGNORED
from voxloom.datasets.segmentation.partial import is_partial, open_partial
from voxloom.datasets.simulated.streets import CLASSES


def write_pool(folder, count=3, suffix=".ply"):
    """Unlabelled scans, each with an invalid row if the format can hold one. Returns the points and numbers by name."""
    truth = {}
    for index in range(count):
        scan, name = small_scan(20 + index), f"tile é {index}{suffix}"
        xyz = scan.cloud.xyz + np.array([386_000 + 1000 * index, 5_819_000, 30])
        if suffix == ".ply":
            xyz[3] = np.nan
        write_points(folder / name, PointCloud(xyz, fields=scan.cloud.fields))
        truth[name] = xyz, CLASSES.to_ids(scan.labels, IGNORED)
    return truth


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Opened:
    """A region's file in the editor."""

    def __init__(self, path):
        cloud = read_points(path)
        self.path, self.xyz = path, cloud.xyz
        self.fields = {name.removeprefix("scalar_"): values.copy() for name, values in cloud.fields.items()}
        self.target = self.fields["target"] == 1

    def save(self, path=None, rows=slice(None), xyz=None, without=(), prefix="scalar_"):
        fields = {prefix + name: v[rows].astype(np.float32) for name, v in self.fields.items() if name not in without}
        write_points(path or self.path, PointCloud((self.xyz if xyz is None else xyz)[rows], fields=fields))


class Project:
    def __init__(self, folder, truth, cli):
        self.folder, self.truth, self.cli = folder, truth, cli
        self.pool, self.round, self.dataset = folder / "pool", folder / "round", folder / "labels"
        self._keys = [(name, row) for name, (xyz, _) in truth.items() for row in range(len(xyz))]
        self._tree = KDTree(np.nan_to_num(np.concatenate([xyz for xyz, _ in truth.values()])))

    def files(self):
        return [Opened(path) for path in sorted((self.round / "regions").iterdir())]

    def keys(self, xyz):
        """The (scan, row) of some points."""
        gaps, found = self._tree.query(xyz)
        assert gaps.max(initial=0) < 0.002
        return [self._keys[index] for index in found]

    def label(self, file, rows=None, field="label"):
        """Give the true classes to some rows, by default the region's. Returns what the dataset should gain."""
        rows = file.target if rows is None else rows
        given = {key: int(self.truth[key[0]][1][key[1]]) for key in self.keys(file.xyz[rows])}
        file.fields[field][rows] = list(given.values())
        return given

    def merge(self, *flags):
        return self.cli("label", "merge", self.round, "--into", self.dataset, *flags)

    def labels(self):
        """The dataset's class numbers by (scan, row), as training reads them."""
        if not is_partial(self.dataset):
            return {}
        data, found = open_partial(self.dataset), {}
        for scan in [*data.train, *data.validation]:
            labels = scan.read().labels
            found |= {(scan.name, int(row)): data.classes.ids[labels[row]] for row in np.flatnonzero(labels != IGNORED)}
        return found

    def assert_merges(self, expected, *flags):
        result = self.merge(*flags)
        assert result.code == 0, result.err
        assert expected
        assert self.labels() == expected
        return result

    def assert_refused(self, *phrases, code=2):
        before = snapshot(self.folder)
        result = self.merge()
        assert result.code == code, result.err
        assert all(phrase in result.err for phrase in phrases), result.err
        assert snapshot(self.folder) == before
