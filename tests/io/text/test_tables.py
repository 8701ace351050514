"""Tables as people type them and spreadsheets save them."""

import csv

import numpy as np
import pytest

import voxloom
from voxloom import InputError

XYZ = [[1.5, 2000.25, -3], [4, 5.125, 6]]
SAME_CLOUD = {
    "clean": "x,y,z\n1.5,2000.25,-3\n4,5.125,6\n",
    "bare": "1.5 2000.25 -3\n4 5.125 6",
    "german": "\ufeffX;Y;Z\r\n1,5;2.000,25;-3\r\n4;5,125;6\r\n",
    "tabs and commas": "1,5\t2000,25\t-3\n4\t5,125\t6\n",
    "tabs and groups": "1,5\t2\u00a0000,25\t-3\n4\t5,125\t6\n",
    "blanks and commas": "  1,5   2000,25 -3\n4 5,125 6\n",
    "quoted": '"x","y","z"\n"1,5","2 000,25","\u22123"\n"4","5,125","6"\n',
    "grouped": 'x,y,z\n1.5,"2,000.25",-3\n4,5.125,6\n',
    "title": "Survey 12, May 2024\n\nx, y, z\nm, m, m\n1.5, 2000.25, -3\n\n,,\n4, 5.125, 6\n\n",
    "cloudcompare": "//X,Y,Z\n2\n1.5,2000.25,-3\n4,5.125,6\n",
    "numpy": "# x y z\n1.5e0 2.00025E+3 -3\n# a note\n4 5.125 6\n",
    "savetxt": "# z,y,x\n-3 2000.25 1.5\n6 5.125 4\n",
    "sentence": "# The x y z of each point\n1.5 2000.25 -3\n4 5.125 6\n",
    "numbered": "0,1,2\n1.5,2000.25,-3\n4,5.125,6\n",
    "notes": 'x,y,z,note\n1.5,2000.25,-3,"two\nlines"\n4,5.125,6,12" pipe\n',
    "survey": "Point;Northing;Easting;Elevation;Code\nP1;2000.25;1.5;-3;kerb top\nP2;5.125;4;6\n",
    "units": "Z [m]\tX (m)\ty_m\n-3\t1.5\t2000.25\n6\t4\t5.125\n",
    "pandas": ",x,y,z\n0,1.5,2000.25,-3\n1,4,5.125,6\n",
    "trailing": "x,y,z,\r1.5,2000.25,-3,\rx,y,z,\r4,5.125,6,\r",
    "excel": "sep=;\nx;y;z\n1.5;2000.25;-3\n4;5.125;6\n",
}
REFUSED = {
    "x,y,z\n1,2,3\n1,2\n": "line 3",
    "x,y,z\n1,2,3\n1,2,3,4\n1,2,3\n": "line 3",
    "1.5 abc 3.5\n1 2 3\n4 5 6\n": "line 1.*'abc'",
    "1.5 2.5\n1 2 3\n4 5 6\n": "line 1",
    "x,y,z\n1,5,2,5,3,5\n": "line 2",
    "x;y;z\n1.5;2.5;3.5\n1,5;2.5;3.5\n": "line 3.*'1,5'",
    "x\ty\tz\n1,234\t2,345\t3,456\n": "decimal comma or a thousands separator",
    "x,y,depth\n1,2,3\n": "could be z",
    "x,x,y,z\n1,2,3,4\n": "several",
    "a,b,c,d\n1,2,3,4\n": "--columns",
    "1 10.5 20.5 3.5\n2 11.5 20.5 3.5\n3 12.5 20.5 3.5\n": "point names",
    "x,y,z\n#VALUE!,2,3\n1,2,3\n": "line 2.*#VALUE!",
    "Nothing here.\n": "line 1",
}


def read(folder, text, name="a.csv", **options):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return voxloom.read_points(folder / name, **options)


@pytest.mark.parametrize("name", SAME_CLOUD)
def test_typed_tables_give_the_clean_cloud(tmp_path, name):
    assert read(tmp_path, SAME_CLOUD[name]).xyz.tolist() == XYZ
    assert read(tmp_path, SAME_CLOUD[name].lstrip("\ufeff").encode("utf-16")).xyz.tolist() == XYZ


@pytest.mark.parametrize("text", REFUSED)
def test_faulty_and_ambiguous_tables_are_refused(tmp_path, text):
    with pytest.raises(InputError, match=rf"a\.csv.*{REFUSED[text]}"):
        read(tmp_path, text)


def test_blanks_that_group_thousands_in_every_row_are_no_separators(tmp_path):
    assert read(tmp_path, "512 345,25\t5 403 210,5\t310\n" * 3).xyz.tolist() == [[512345.25, 5403210.5, 310]] * 3


def test_columns_can_be_named(tmp_path):
    cloud = read(tmp_path, "a,b,c,d\n7,2000.25,1.5,-3\n8,5.125,4,6\n", columns=["id", "y", "x", "z"])
    assert (cloud.xyz.tolist(), cloud.fields["id"].tolist()) == (XYZ, [7, 8])


def test_a_long_table_keeps_big_integers_gaps_and_late_fractions(tmp_path):
    rows = "".join(f"{index},0,0,{2**60 + index},1\n" for index in range(400))
    cloud = read(tmp_path, f"x,y,z,time,range\n{rows}0.5,NA,0,{2**60 + 1},\n")
    assert cloud.fields["time"][-2:].tolist() == [2**60 + 399, 2**60 + 1]
    assert cloud.xyz[-1, 0] == 0.5 and not cloud.valid[-1] and np.isnan(cloud.fields["range"][-1])


def test_units_in_the_header_are_honoured(tmp_path):
    assert read(tmp_path, "X (ft),Y (ft),Z (ft)\n1,2,3\n").metres_per_unit == 0.3048
    degrees = read(tmp_path, "lat,lon,alt\n60.0,10.0,3\n")
    assert degrees.xyz.tolist() == [[10, 60, 3]]
    assert degrees.unit_lengths == pytest.approx([55_600, 111_200, 1], rel=1e-3)


def test_columns_without_a_header_are_told_by_their_values(tmp_path, caplog):
    rng = np.random.default_rng(0)
    xyz, rgb, label = rng.normal(size=(60, 3)), rng.integers(0, 256, (60, 3)), rng.integers(0, 3, (60, 1))
    normals = xyz / np.linalg.norm(xyz, axis=1, keepdims=True)
    for parts, fields in [
        ((rgb, label), ["column_7"]),
        ((label - 1000, rgb), ["intensity"]),
        ((normals, rgb), ["nx", "ny", "nz"]),
    ]:
        np.savetxt(tmp_path / "a.txt", np.column_stack([xyz, *parts]), "%g")
        cloud = voxloom.read_points(tmp_path / "a.txt")
        assert list(cloud.fields) == fields
        np.testing.assert_allclose(cloud.colors, rgb / 255, atol=1e-6)
    np.savetxt(tmp_path / "a.txt", np.column_stack([xyz, rgb, rgb[::-1, 0]]), "%g")
    assert voxloom.read_points(tmp_path / "a.txt").colors is None
    assert "column 4 or 5" in caplog.text


def test_pts_blocks_are_held_to_their_counts(tmp_path):
    assert read(tmp_path, "1\n1.5 2000.25 -3\n1\n4 5.125 6\n", "a.pts").xyz.tolist() == XYZ
    with pytest.raises(InputError, match="promises 3 points, but holds 2"):
        read(tmp_path, "3\n1.5 2000.25 -3\n4 5.125 6\n", "a.pts")


def test_text_stays_text_in_a_csv_file(tmp_path):
    names = np.array(['=HYPERLINK("a")', "-1+1", 'oak, "old"', "'@home"])
    voxloom.write_points(tmp_path / "a.csv", voxloom.PointCloud(-np.ones((4, 3)), fields={"+name": names}))
    cells = [row[3] for row in csv.reader((tmp_path / "a.csv").read_text().splitlines())]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    np.testing.assert_array_equal(voxloom.read_points(tmp_path / "a.csv").fields["+name"], names)
