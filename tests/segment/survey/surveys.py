"""Surveys as folders of tiles."""

import laspy
import numpy as np
import pyproj

UTM = np.array([512_000, 5_403_000, 310])


def write_tiles(folder, cloud, count, buffer=0, epsg=25832, classified=False):
    """A cloud as count x count LAZ files, each with so many metres of its neighbours."""
    folder.mkdir()
    low, side = cloud.xyz[:, :2].min(axis=0), np.ptp(cloud.xyz[:, :2], axis=0).max() * 1.0001 / count
    for place in np.ndindex(count, count):
        offsets = cloud.xyz[:, :2] - low - side * np.array(place)
        part = cloud.select(((offsets >= -buffer) & (offsets < side + buffer)).all(axis=1))
        tile = laspy.LasData(laspy.LasHeader(version="1.4", point_format=6))
        tile.header.scales, tile.header.offsets = [0.001] * 3, cloud.xyz[0].round()
        if epsg:
            tile.header.add_crs(pyproj.CRS(epsg))
        if "serial" in part.fields:
            tile.add_extra_dim(laspy.ExtraBytesParams("serial", np.int32))
        tile.x, tile.y, tile.z = part.xyz.T
        for name, values in part.fields.items():
            tile[name] = values if classified or name != "classification" else np.ones_like(values)
        tile.write(folder / "{}_{}.laz".format(*place))
    return folder


def classes_in(folder, count):
    """In the order of the field `serial`."""
    classes = np.zeros(count, np.uint8)
    for path in folder.glob("*.laz"):
        tile = laspy.read(path)
        classes[tile["serial"]] = tile.classification
    assert classes.all()
    return classes
