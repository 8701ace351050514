"""A table is understood or refused, never guessed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import voxloom
from voxloom import InputError
from voxloom.config import update
from voxloom.datasets.labelled import DatasetSettings
from voxloom.io.text.json_file import read_json
from voxloom.io.text.yaml_file import read_yaml

NAMES = [("x", "y", "z"), ("Grid Easting", "Grid Northing", "Ortho Height"), ("PosX", "PosY", "PosZ"), ("E", "N", "H")]
NAMES += [("Point:0", "Point:1", "Point:2"), ("Ost", "Nord", "Höhe"), ("UTM_E", "UTM_N", "Elev.")]
UNKNOWN = [("Kelet", "Észak", "Magasság"), ("a", "b", "c")]
UNITS = {"m": 1, "mm": 0.001, "inches": 0.0254, "US survey feet": 1200 / 3937, "Millimeters": 0.001}


def read(folder, text, encoding="utf-8", **options):
    (folder / "a.csv").write_bytes(text.encode(encoding))
    return voxloom.read_points(folder / "a.csv", **options)


@settings(max_examples=150)
@given(
    names=st.sampled_from(NAMES + UNKNOWN),
    order=st.permutations(range(4)),
    rows=st.permutations(range(5)),
    separator=st.sampled_from([",", ";", "\t", "|", " ", ", "]),
    comma=st.booleans(),
    unit=st.sampled_from(list(UNITS)),
    place=st.sampled_from(["{} ({})", "{} [{}]", "row", "comment"]),
    title=st.sampled_from(["", "Survey of 12 May 2024\n\n", "# exported by hand\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_any_dialect_gives_the_clean_cloud_or_a_refusal(
    tmp_path_factory, names, order, rows, separator, comma, unit, place, title, encoding, ending
):
    xyz = (np.random.default_rng(0).uniform(0, 50, (5, 3)) + np.array([5e5, 54e5, 0])).round(2)[list(rows)]
    header = [place.format(name, unit) if "{" in place else name for name in names]
    table = [[*header, "Point"], *([[unit] * 3 + ["-"]] if place == "row" else [])]
    mark = "," if comma and "," not in separator else "."
    table += [[*(f"{value:.2f}".replace(".", mark) for value in row), str(9 - index)] for index, row in enumerate(xyz)]
    text = title + (f"# Units: {unit}\n" if place == "comment" else "")
    text += "".join(separator.join(row[column] for column in order) + "\n" for row in table)
    try:
        cloud = read(tmp_path_factory.getbasetemp(), text.replace("\n", ending), encoding)
    except InputError as error:
        assert names in UNKNOWN or (separator == " " and " " in "".join([*names, unit])), error
    else:
        assert cloud.xyz.tolist() == xyz.tolist() and cloud.unit_lengths.tolist() == [UNITS[unit]] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Kelet Eszak Magassag\n1.5 2.5 3.5\n", "could be x.*--columns"),
        ("#a,b,c\n1.5,2.5,3.5\n", "could be x.*--columns"),
        ("# The y x z of each point\n1.5 2.5 3.5\n", "does not fit.*--columns"),
        ("X (Northing),Y (Easting),Z\n1.5,2.5,3.5\n", "Northing.*--columns"),
        ("X (chains),Y (chains),Z (chains)\n1.5,2.5,3.5\n", "chains.*--columns"),
        ("x,y,z\nrods,rods,rods\n1.5,2.5,3.5\n", "rods.*--columns"),
        ("# Units: cubits\nx,y,z\n1.5,2.5,3.5\n", "cubits.*--columns"),
        ("# Units: feet across, metres up\nx,y,z\n1.5,2.5,3.5\n", "feet across.*--columns"),
        ("# Units: m\n# Units: ft\nx,y,z\n1.5,2.5,3.5\n", "Units: ft.*--columns"),
        ("".join(f"{k + 1} {k % 4} {k // 4} 1.5\n" for k in range(12)), "point names.*--columns"),
        ("x,y,z\n1.5 m,2.5 m,3.5 m\n", "line 2.*'1.5 m' is not a number"),
        ("x,y,z\n1.5mm,2.5mm,3.5mm\n1.5,2.5,3.5\n", "line 2.*'1.5mm' is not a number"),
        ("# PNEZD\n7,1.5,2.5,3.5\n", "PNEZD.*--columns"),
        ("YXZ\n1.5 2.5 3.5\n", "YXZ.*--columns"),
        ("# Northings come first here\n1.5 2.5 3.5\n", "Northings.*--columns"),
        ("x,y,z\n1.5,2.5,3.5\n# y,x,z\n1.5,2.5,3.5\n", "line 3.*other columns"),
        ("# x,y,z\n1.5,2.5,3.5\n# x (ft),y (ft),z (ft)\n1.5,2.5,3.5\n", "line 3.*other columns"),
        ("X,Y,Z\nNorthing,Easting,Height\n1.5,2.5,3.5\n", "X or Northing.*--columns"),
        ("x (10^-3 m),y,z\n1.5,2.5,3.5\n", "not understood.*--columns"),
        ("x,y,z\nm*1000,m*1000,m*1000\n1.5,2.5,3.5\n", "not understood.*--columns"),
        ("x,y,z,unit\n1.5,2.5,3.5,m\n1.5,2.5,3.5,ft\n", "differ between rows"),
        ("7,10.5,20.5,3\n2,11.5,20.5,3\n5,12.5,20.5,3\n", "point names.*--columns"),
        ("1.000e+00 5400010 500020 101\n", "point names.*--columns"),
        ("NCOLS 3\nNROWS 1\nXLLCENTER 5\nYLLCENTER 5\nCELLSIZE 1\n1.5 2.5 3.5\n", "grid of heights"),
    ],
)
def test_what_is_ambiguous_is_named_with_its_flag(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


FOOT, US_FOOT = 0.3048, 1200 / 3937


@pytest.mark.parametrize(
    ("above", "units"),
    [
        ("# Horizontal units: metres\n# Vertical units: feet\nx,y,z", [1, 1, FOOT]),
        ("# Vertical unit: m; horizontal unit: US survey feet\nx,y,z", [US_FOOT, US_FOOT, 1]),
        ("# XY in metres and Z in feet\nx,y,z", [1, 1, FOOT]),
        ("# Coordinates in metres, heights in feet\nx,y,z", [1, 1, FOOT]),
        ("# Heights\u00a0in\u00a0feet\nx (m),y (m),z", [1, 1, FOOT]),
        ("Survey of the yard (feet)\nx,y,z", [FOOT] * 3),
        ("# Coordinates in feet\nx,y,z", [FOOT] * 3),
        ("Yard\nPoints in Mile End, heights in 5 cm steps\nx,y,z", [1] * 3),
        ("x ('),y ('),z (')", [FOOT] * 3),
        ("# Sensor height in cm: 150\nx,y,z", [1] * 3),
        ("# mm", [0.001] * 3),
        ("Einheit: mm\nx,y,z", [0.001] * 3),
        ("x,y,z\n1,2,3\n# Units: feet", [FOOT] * 3),
        ("# Santa Fe (NM)\n# Grid spacing (cm): 5\n# False northing: 0\n# Scale: 1:500", [1] * 3),
        ("# Units: m\nx,y,z (ft)", [1, 1, FOOT]),
        ("# x, y and z in mm\nx,y,z", [0.001] * 3),
        ("All dimensions in millimetres\nx,y,z", [0.001] * 3),
        ("# Angle units: gon\n# Distance units: ft\nx,y,z", [FOOT] * 3),
        ("# Units: m, to within 5 mm\n# Antenna height in cm\nx,y,z", [1] * 3),
        ("# Coordinates in NM State Plane\nx,y,z", [1] * 3),
        ("x (Foot_US),y (feet US),z (U.S. survey feet)", [US_FOOT] * 3),
    ],
)
def test_each_axis_gets_the_unit_that_is_stated_for_it(tmp_path, above, units):
    assert read(tmp_path, f"{above}\n1.5,2.5,3.5\n").unit_lengths.tolist() == units


@pytest.mark.parametrize("first", [",,,5", "NA,NA,NA,NA", "1.5,,,", "NA,NA,NA,5"])
def test_a_first_row_with_gaps_keeps_its_place(tmp_path, first):
    assert read(tmp_path, f"x,y,z,label\n{first}\n1.5,2.5,3.5,1\n").valid.tolist() == [False, True]
    assert len(read(tmp_path, "//X,Y,Z\n1,,\n1.5,2.5,3.5\n")) == 1


@pytest.mark.parametrize("above", ["Coordinates in feet", "# Units in feet", "# Coordinates in feet\nx y z"])
def test_a_sentence_of_three_words_is_no_row_of_units(tmp_path, above):
    assert read(tmp_path, f"{above}\n1.5 2.5 3.5\n").unit_lengths.tolist() == [FOOT] * 3


def test_the_unit_of_another_column_is_not_that_of_the_axes(tmp_path):
    assert read(tmp_path, "x,y,z,crack (mm)\n1.5,2.5,3.5,4\n").metres_per_unit == 1


def test_the_flag_settles_order_and_unit(tmp_path):
    cloud = read(tmp_path, "X (chains),Y (chains),Z\n1.5,2.5,3.5\n", columns=["y (20.1168 m)", "x", "z"])
    assert (cloud.xyz.tolist(), cloud.metres_per_unit) == ([[2.5, 1.5, 3.5]], 20.1168)
    assert read(tmp_path, "a (ft),b (ft),c (ft)\n1.5,2.5,3.5\n", columns=list("yxz")).metres_per_unit == 0.3048


def test_a_blank_within_a_cell_is_no_separator(tmp_path):
    for header in ("", "X\tY\tZ\tCode\n"):
        cloud = read(tmp_path, f"{header}1.5\t2.5\t3.5\tMH 12\n4.5\t5.5\t6.5\tkerb\n")
        assert next(iter(cloud.fields.values())).tolist() == ["MH 12", "kerb"]


@pytest.mark.parametrize(
    "text", ["a: 1\na: 1", "a: {b: 1, b: 2}", "a-b: 1\na_b: 2", "a.b: 1\na: {b: 2}", "l: [{a: 1, a: 2}]"]
)
def test_a_repeated_yaml_key_is_refused(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match="twice, on lines 1 and"):
        read_yaml(tmp_path / "a.yaml")


def test_a_repeated_json_key_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"fl_x": 500, "fl_x": 600}')
    with pytest.raises(InputError, match="'fl_x' twice"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize("typed", ["2024_05_01", "2024-05-01", "0100", "1:30", "no", "0x1F", "1e3", "12"])
def test_yaml_scalars_take_the_type_of_their_setting(tmp_path, typed):
    (tmp_path / "a.yaml").write_text(
        f"<<: {{holdout: 0.5}}\nlabel_field: {typed}\nignore: [0100, 1_000]\nchecked: yes\n"
    )
    expected = DatasetSettings(label_field=typed, ignore=(100, 1000), checked=True, holdout=0.5)
    assert update(DatasetSettings(), read_yaml(tmp_path / "a.yaml")) == expected
