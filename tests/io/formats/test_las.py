"""All that a LAS file holds comes out of it again."""

import json
import shutil
import struct
import subprocess

import laspy
import numpy as np
import pyproj
import pytest

import voxloom
from tests.io.clouds import UTM
from voxloom import InputError, PointCloud
from voxloom.io.formats.las import read_las
from voxloom.io.formats.las_header import BLOCK
from voxloom.io.formats.las_writer import write_las_parts

COUNT = 40


def new_las(version="1.4", point_format=6, extra=()):
    """Random bits in every dimension, but for times and directions, which must be numbers."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets, header.file_source_id = [0.001] * 3, UTM.round(), 17
    header.add_extra_dims(list(extra))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(COUNT, header=header))
    array, rng = las.points.array, np.random.default_rng(0)
    array.view(np.uint8)[:] = rng.integers(0, 256, array.nbytes)
    for name in array.dtype.names:
        if name in "XYZ" or array.dtype[name].base.kind == "f":
            array[name] = rng.uniform(0, 9000, array[name].shape)
    return las


def convert(folder, las=None, suffix=".las", **fields):
    if las is not None:
        las.write(folder / "a.las")
    voxloom.write_points(folder / f"b{suffix}", voxloom.read_points(folder / "a.las").with_fields(**fields))
    return folder / f"b{suffix}"


def geo_keys(keys):
    rows = [value for key, code in keys.items() for value in (key, 0, 1, code)]
    return laspy.VLR("LASF_Projection", 34735, "", struct.pack(f"<{4 + len(rows)}H", 1, 1, 0, len(keys), *rows))


def patch(path, old, new):
    assert old in path.read_bytes() and len(old) == len(new)
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(
    ("version", "number"),
    [("1.1", 1), *(("1.2", n) for n in range(4)), ("1.3", 4), *(("1.4", n) for n in range(5, 11))],
)
def test_every_point_format_keeps_every_bit(tmp_path, caplog, version, number, suffix):
    old = new_las(version, number)
    new = laspy.read(convert(tmp_path, old, suffix))
    assert new.points.array.tobytes() == old.points.array.tobytes()
    assert (str(new.header.version), new.header.file_source_id, caplog.text) == (version, 17, "")
    np.testing.assert_array_equal([new.header.mins, new.header.maxs], [old.xyz.min(axis=0), old.xyz.max(axis=0)])
    assert new.header.number_of_points_by_return[0] == np.count_nonzero(old.return_number == 1)


@pytest.mark.parametrize("number", [9, 10])
def test_laz_keeps_the_waveforms_of_several_channels_or_refuses(tmp_path, number):
    new_las(point_format=number).write(tmp_path / "a.las")
    cloud = voxloom.read_points(tmp_path / "a.las").select(np.arange(3000) % COUNT)
    lines = cloud.with_fields(scanner_channel=np.arange(3000, dtype="u1") // 64)
    parts = (lines.select(np.arange(start, start + 1000)) for start in range(0, 3000, 1000))
    write_las_parts(tmp_path / "b.laz", parts, compress=True)
    for rows in (slice(None), slice(1500, 1700), slice(1000, 1001), slice(70, None)):
        back = read_las(tmp_path / "b.laz", rows)
        for name, values in lines.fields.items():
            np.testing.assert_array_equal(back.fields[name], values[rows], err_msg=name)
    with pytest.raises(InputError, match=r"a\.las has waveforms.*Write a \.las file"):
        voxloom.write_points(tmp_path / "c.laz", cloud)
    assert not (tmp_path / "c.laz").exists()
    unused = [name for name in cloud.fields if "wave" in name or name.endswith("_t")]
    voxloom.write_points(tmp_path / "c.laz", cloud.with_fields(**dict.fromkeys(unused, np.zeros(3000, "u1"))))
    np.testing.assert_array_equal(laspy.read(tmp_path / "c.laz").scanner_channel, cloud.fields["scanner_channel"])


def test_extra_dimensions_keep_their_names_types_and_meaning(tmp_path, caplog):
    extra = [
        laspy.ExtraBytesParams("Pulse width", "u2", "Hohe in ns", np.array([5.0]), np.array([0.1]), no_data=[65535]),
        laspy.ExtraBytesParams("a name of exactly 32 characters.", "3i4", offsets=np.zeros(3), scales=np.full(3, 1e-3)),
        laspy.ExtraBytesParams("Intensity", "i8"),
        laspy.ExtraBytesParams("Gelande", "f4", no_data=[-9999]),
    ]
    old = new_las(extra=extra)
    old.points.array["Pulse width"] = [65535, *range(1, COUNT)]
    old.write(tmp_path / "a.las")
    patch(tmp_path / "a.las", b"Hohe", b"H\xf6he")
    patch(tmp_path / "a.las", b"Gelande", b"Gel\xe4nde")
    fields = voxloom.read_points(tmp_path / "a.las").fields
    assert "Gelände" in fields and fields["Pulse width"][1] == 5.1
    out = convert(tmp_path)
    patch(out, b"H\xf6he", b"Hohe")
    patch(out, b"Gel\xe4nde", b"Gelande")
    new = laspy.read(out)
    assert new.points.array.dtype == old.points.array.dtype and not caplog.text
    assert new.points.array.tobytes() == old.points.array.tobytes()
    width = new.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0]
    assert (width.no_data[0], width.scale[0], width.offset[0], width.description) == (65535, 0.1, 5, b"Hohe in ns")
    assert (width.min[0], width.max[0]) == pytest.approx((5.1, 8.9))


def test_values_that_outgrow_their_dimension_get_another_and_a_warning(tmp_path, caplog):
    old = new_las(extra=[laspy.ExtraBytesParams("range", "u1", "metres", no_data=[255])])
    new = laspy.read(convert(tmp_path, old, range=np.arange(COUNT) / 3))
    np.testing.assert_array_equal(new["range"], np.arange(COUNT) / 3)
    assert next(new.point_format.extra_dimensions).description == "metres" and "no-data" in caplog.text


def test_records_keep_their_bytes_and_other_formats_name_them(tmp_path, caplog):
    old = new_las(point_format=9)
    old.vlrs.append(laspy.VLR("Kunde", 7, "d" * 31, b"\0\1\xff"))
    old.vlrs.append(laspy.VLR("LASF_Spec", 0, "classes", b"\2" + b"Boden-Fl_che".ljust(15, b"\0")))
    old.evlrs = laspy.vlrs.vlrlist.VLRList(
        [laspy.VLR("LAStools", 10, "", b"tile"), laspy.VLR("LASF_Spec", 65535, "", b"w")]
    )
    old.header.extra_vlr_bytes = b"between"
    old.write(tmp_path / "a.las")
    patch(tmp_path / "a.las", b"Kunde", b"K\xfcnde")
    before, after = (tmp_path / "a.las").read_bytes(), convert(tmp_path).read_bytes()
    assert after[375:] == before[375:] and not caplog.text
    assert after[np.frombuffer(after, BLOCK, 1)["waveforms_at"][0] + 60 :] == b"w"
    convert(tmp_path, suffix=".ply")
    assert "record 7 of 'Künde'" in caplog.text and "record 65535" in caplog.text and "file source ID" in caplog.text


def test_bytes_that_no_record_describes_stay_last(tmp_path):
    old = new_las(extra=[laspy.ExtraBytesParams(name, "u8") for name in "ab"])
    old.write(tmp_path / "a.las")
    patch(tmp_path / "a.las", b"LASF_Spec", b"Forgotten")
    new = laspy.read(convert(tmp_path, prediction=np.arange(COUNT, dtype="i4")))
    assert list(new.point_format.extra_dimension_names) == ["prediction", "ExtraBytes"]
    np.testing.assert_array_equal(new["ExtraBytes"].copy().view("<u8"), np.c_[old["a"], old["b"]])


def test_las_1_5_keeps_its_time_offset(tmp_path):
    block = np.frombuffer(convert(tmp_path, new_las()).read_bytes()[:375].ljust(393, b"\0"), BLOCK).copy()
    block["minor"], block["size"], block["points_at"], block["time_offset"] = 5, 393, 393, 1400
    (tmp_path / "a.las").write_bytes(block.tobytes() + new_las().points.array.tobytes())
    new = np.frombuffer(convert(tmp_path).read_bytes(), BLOCK, 1)[0]
    assert (new["minor"], new["time_offset"], new["last_and_first_time"][0]) == (5, 1400, new_las().gps_time.max())
    block["minor"] = 6
    (tmp_path / "a.las").write_bytes(block.tobytes())
    with pytest.raises(InputError, match=r"is LAS 1\.6"):
        convert(tmp_path)


def test_laz_without_chunks(tmp_path):
    old = new_las("1.2", 1)
    old.write(tmp_path / "a.laz")
    content = bytearray((tmp_path / "a.laz").read_bytes())
    (start,), record = struct.unpack_from("<I", content, 96), content.index(b"laszip encoded") + 52
    struct.pack_into("<H", content, record, 1)
    struct.pack_into("<I", content, record + 12, 0)
    (tmp_path / "a.laz").write_bytes(content[:start] + content[start + 8 : struct.unpack_from("<q", content, start)[0]])
    np.testing.assert_array_equal(voxloom.read_points(tmp_path / "a.laz").xyz, old.xyz)


def upgraded(folder, keys):
    old = new_las("1.2", 3)
    old.vlrs.append(geo_keys(keys))
    return old, convert(folder, old, classification=np.resize([64, 12], COUNT))


def test_an_upgrade_keeps_flags_angles_and_the_coordinate_system(tmp_path, caplog):
    old, out = upgraded(tmp_path, {1024: 1, 3072: 26915, 3076: 9002, 4096: 5703, 4099: 9001})
    new = laspy.read(out)
    for name in ("synthetic", "key_point", "withheld", "return_number", "edge_of_flight_line", "gps_time", "red"):
        np.testing.assert_array_equal(new[name], old[name])
    np.testing.assert_allclose(new.scan_angle * 0.006, old.scan_angle_rank, atol=0.003)
    assert list(new.overlap[:2]) == [0, 1] and not list(new.point_format.extra_dimensions) and not caplog.text
    flat, height = new.header.parse_crs().sub_crs_list
    assert new.header.global_encoding.wkt and "15N" in flat.name and height.to_epsg() == 5703
    assert [each.axis_info[0].unit_conversion_factor for each in (flat, height)] == [0.3048, 1]


def test_standard_dimensions_come_back_through_ply(tmp_path):
    old = new_las(point_format=8)
    old.gps_time = old.gps_time + 3e8
    voxloom.write_points(tmp_path / "c.las", voxloom.read_points(convert(tmp_path, old, ".ply")))
    new = laspy.read(tmp_path / "c.las")
    assert new.point_format == old.point_format and new.header.global_encoding.gps_time_type == 1
    for name in list(old.point_format.dimension_names)[3:]:
        np.testing.assert_array_equal(new[name], old[name], err_msg=name)


@pytest.mark.parametrize("given", ["EPSG:2154", pyproj.CRS(2154).name, pyproj.CRS(2154).to_wkt(), pyproj.CRS(2154)])
def test_a_coordinate_system_from_python_replaces_the_files(tmp_path, given, caplog):
    old = new_las("1.2", 1)
    old.vlrs.append(geo_keys({1024: 1, 3072: 26915}))
    cloud = voxloom.read_points(convert(tmp_path, old))
    for metadata in ({}, cloud.metadata):
        voxloom.write_points(tmp_path / "c.las", PointCloud(cloud.xyz, metadata={**metadata, "crs": given}))
        assert laspy.read(tmp_path / "c.las").header.parse_crs().to_epsg() == 2154 and not caplog.text


def test_a_name_that_is_only_near_a_known_system_is_not_taken_for_it(tmp_path, caplog):
    voxloom.write_points(tmp_path / "a.las", PointCloud(np.eye(3), metadata={"crs": "foo"}))
    assert "crs" not in voxloom.read_points(tmp_path / "a.las").metadata and "(foo)" in caplog.text


def test_a_coordinate_system_that_cannot_be_read_is_pointed_out(tmp_path, caplog):
    old = new_las()
    old.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", b'PROJCS["cut short",UNIT["foot"'))
    assert b"cut short" in convert(tmp_path, old).read_bytes() and "taken to be in metres" in caplog.text


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
def test_pdal_reads_what_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PROJ_NETWORK", "OFF")
    old = new_las(extra=[laspy.ExtraBytesParams("Pulse width", "u2", "", np.zeros(1), np.array([0.1]))])
    feet = PointCloud(old.xyz, fields={"höhe": np.arange(COUNT)}, metres_per_unit=0.3048)
    voxloom.write_points(tmp_path / "feet.laz", feet)
    paths = [convert(tmp_path, old, ".laz"), upgraded(tmp_path, {1024: 1, 3072: 2263})[1], tmp_path / "feet.laz"]
    found = []
    for path, flags in zip(paths, (["--stats"], [], []), strict=True):  # Statistics reproject, which needs grids.
        done = subprocess.run(["pdal", "info", "--metadata", *flags, path], capture_output=True, text=True, check=True)
        found.append(json.loads(done.stdout))
        assert found[-1]["metadata"]["count"] == COUNT and "rror" not in done.stderr
    highest = {each["name"]: each["maximum"] for each in found[0]["stats"]["statistic"]}
    assert highest["Pulse width"] == pytest.approx(np.max(old["Pulse width"]))
    assert highest["X"] == pytest.approx(old.x.max(), abs=1e-3)
    assert [each["metadata"]["srs"]["units"]["horizontal"] for each in found[1:]] == ["US survey foot", "foot"]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_file_written_in_parts_is_the_file_written_whole(tmp_path, suffix):
    whole = convert(tmp_path, new_las(extra=[laspy.ExtraBytesParams("range", "i2", no_data=[0])]), suffix)
    parts = (read_las(whole, slice(start, start + 15)) for start in range(0, COUNT, 15))
    write_las_parts(tmp_path / "parts", parts, compress=suffix == ".laz")
    assert (tmp_path / "parts").read_bytes() == whole.read_bytes()
