import math
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.generate.fixtures import pixels, write_people
from voxloom.datasets.people.dataset import Loaded, PeopleSettings, open_people, read_values
from voxloom.datasets.people.files import read_class_names, read_part_map
from voxloom.datasets.people.parts import choose_parts, count_cells, mirror_classes
from voxloom.datasets.simulated import mannequins
from voxloom.errors import InputError
from voxloom.metrics.layouts import carried_agreement, mean_width

VALUES = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)


def opened(root, **settings):
    return open_people(str(root), PeopleSettings(**settings), 32)


def test_a_folder_keeps_its_frame_and_holds_out_a_tenth(tmp_path):
    write_people(tmp_path, 20)
    (tmp_path / "labels/._0.png").write_bytes(b"clutter")
    Image.new("L", (20, 32)).save(tmp_path / "labels/3.png")
    people = opened(tmp_path)
    assert (len(people.train), len(people.validation), people.frame(64)) == (17, 2, (64, 40))
    assert people.parts.names == mannequins.CLASSES
    planes, photo = Loaded(people.train, people.parts, (32, 20), photos=True)[0]
    assert np.array_equal(planes.argmax(dim=0), pixels(people.train[0].name))
    assert np.array_equal((255 * photo).round().permute(1, 2, 0), people.train[0].photo())


@pytest.mark.parametrize(
    ("train", "test", "turn"),
    [
        (("train/image", "train/image-parse"), ("test/image", "test/image-parse"), 36),
        (("train/image", "train/image-parse-v3"), ("test/image", "test/image-parse-v3"), 36),
        (("imgs/train", "imgs_seg/train"), ("imgs/test", "imgs_seg/test"), 36),
        (("fashionHQ_train", "fashion_seg_train"), ("fashionHQ_test", "fashion_seg_test"), 180),
        (("Train/Images", "Train/Masks"), ("val/images", "val/masks"), 36),
    ],
)
def test_published_layouts(tmp_path, train, test, turn):
    write_people(tmp_path, 3, photos=train[0], labels=train[1])
    write_people(tmp_path, 2, photos=test[0], labels=test[1], first=3)
    people = opened(tmp_path)
    assert (len(people.train), len(people.validation), round(math.degrees(people.turn))) == (3, 2, turn)
    assert all(person.photo for person in (*people.train, *people.validation))


def test_maps_beside_their_photographs_as_generate_writes_them(tmp_path):
    for seed in range(2):
        Image.new("RGB", (3, 2), (seed, 0, 0)).save(tmp_path / f"é {seed}.JPG")
        Image.fromarray(VALUES).save(tmp_path / f"é {seed}.labels.png")
    assert all(person.photo for person in opened(tmp_path, holdout=0).train)


def test_every_kind_of_map_gives_its_values(tmp_path):
    palette = Image.fromarray(VALUES)
    palette.putpalette([9, 9, 9, 200, 0, 0, 0, 0, 200])
    images = {"grey": Image.fromarray(VALUES), "deep": Image.fromarray(VALUES.astype(np.uint16)), "palette": palette}
    images |= {mode: images["grey"].convert(mode) for mode in ("RGB", "RGBA", "LA")}
    for name, image in images.items():
        image.save(tmp_path / f"{name}.png")
    for name, array in {"a": VALUES, "b": VALUES.astype(np.float32)[None], "c": VALUES.astype(int)[..., None]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_part_map(path), VALUES), path
    palette.convert("RGB").save(tmp_path / "colours.png")
    assert np.array_equal(read_part_map(tmp_path / "colours.png", ["090909", "#C80000", "0000c8"]), VALUES)
    with pytest.raises(InputError, match="0000c8"):
        read_part_map(tmp_path / "colours.png", ["090909", "c80000"])


@pytest.mark.parametrize(("stored", "read"), [([0, 1, 255], [0, 1, 0]), ([0, 255], [0, 255]), ([-1, 2], [0, 2])])
def test_255_is_unlabelled_except_in_a_plain_mask(tmp_path, stored, read):
    np.save(tmp_path / "a.npy", np.array([stored]))
    assert read_values(tmp_path / "a.npy", ()).tolist() == [read]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "labels/1.png").unlink(), r"images.1\.png has no label map"),
        (lambda root: (root / "images/1.png").unlink(), r"labels.1\.png has no photograph"),
        (lambda root: shutil.copy(root / "images/1.png", root / "images/1.jpg"), "have one name"),
        (lambda root: Image.new("L", (16, 16), 1).save(root / "labels/1.png"), r"1\.png is 20x32.*1\.png is 16x16"),
        (lambda root: shutil.copy(root / "images/1.png", root / "labels/1.png"), r"1\.png is colour-coded"),
        (lambda root: (root / "labels/1.png").write_bytes(b"\x89PNG"), r"labels.1\.png is damaged"),
        (lambda root: (root / "images/1.png").write_bytes(b""), r"images.1\.png is damaged"),
        (lambda root: shutil.rmtree(root / "labels"), "holds no label maps"),
    ],
)
def test_bad_folders_are_named(cli, tmp_path, spoil, message):
    spoil(write_people(tmp_path / "data", 3))
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "data")
    assert cli("train", "sgan-layout-small", "--data", tmp_path / "data", "--out", tmp_path / "run").code == 2
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "array", [np.full((2, 2), 0.5), np.full((2, 2), np.nan), np.zeros((4, 5, 6)), np.array([["a"]])]
)
def test_arrays_that_are_no_maps(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"a\.npy holds"):
        read_part_map(tmp_path / "a.npy")


def test_other_proportions_are_refused_or_padded_and_never_stretched(tmp_path):
    write_people(write_people(tmp_path, 2), 1, first=2, height=64)
    Image.new("RGB", (20, 16)).save(tmp_path / "images/wide.png")
    Image.new("L", (20, 16), 1).save(tmp_path / "labels/wide.png")
    with pytest.raises(InputError, match=r"wide\.png is 20x16.*dataset\.pad"):
        opened(tmp_path)
    people = opened(tmp_path, pad=True, holdout=0)
    planes, photo = Loaded(people.train, people.parts, people.frame(32), photos=True)[3]
    assert planes[0, :, 0].tolist() == photo[0, :, 0].tolist() == [1] * 8 + [0] * 16 + [1] * 8


@pytest.mark.parametrize(
    "content",
    [
        "null\nbéret\n".encode(),
        "\ufeffnull\r\n\r\nbéret \r\n\r\n".encode(),
        "1: béret\n0: null".encode("cp1252"),
        "null\nbéret".encode("utf-16"),
        'id,name\n0,"null"\n1,"béret"'.encode(),
        "béret = 1\nnull = 0".encode(),
    ],
)
def test_class_names(tmp_path, content):
    (tmp_path / "Classes.TXT").write_bytes(content)
    assert read_class_names(tmp_path, 2) == {0: "null", 1: "béret"}


def test_a_list_of_classes_may_leave_out_the_background(tmp_path):
    (write_people(tmp_path, 12) / "classes.txt").write_text("\n".join(mannequins.CLASSES[1:]))
    assert opened(tmp_path).parts.names == mannequins.CLASSES


def test_the_same_people_are_held_out_with_or_without_photographs(tmp_path):
    held = opened(write_people(tmp_path, 12), holdout=0.5).validation
    shutil.rmtree(tmp_path / "images")
    assert [person.name for person in opened(tmp_path, holdout=0.5).validation] == [person.name for person in held]


def outfit():
    """Hair above a top, above trousers; 9 is a speck among the trousers."""
    values = np.repeat([1, 2, 2, 3, 3], 20)[:, None].repeat(20, axis=1)
    values[80, 3] = 9
    return values


def test_rare_classes_join_what_is_worn_there_and_users_may_merge():
    cells, names = count_cells(outfit()), {1: "hair", 2: "top", 3: "trousers", 9: "patch"}
    parts = choose_parts(cells, names, {}, rare=0.002, most=None)
    assert (parts.names, parts.values) == (("background", "hair", "top", "trousers"), ((0,), (1,), (2,), (3, 9)))
    assert parts.index(outfit(), "a")[80, 3] == 3
    parts = choose_parts(cells, names, {"clothes": ("top", "3"), "background": ("hair",)}, rare=0, most=None)
    assert (parts.names, parts.values) == (("background", "clothes", "patch"), ((0, 1), (2, 3), (9,)))
    with pytest.raises(InputError, match="'hat'"):
        choose_parts(cells, names, {"head": ("hat",)}, rare=0, most=None)


def test_unknown_values_are_filled_in_only_if_few():
    parts = choose_parts(count_cells(outfit().clip(max=3)), {}, {}, rare=0, most=None)
    assert parts.index(outfit(), "a.png")[80, 3] == 3
    with pytest.raises(InputError, match=r"a\.png has the label values \[4, 10\]"):
        parts.index(outfit() + 1, "a.png")


def test_mirrors_swap_named_sides_and_are_off_for_unnamed_ones():
    cells = count_cells(np.array([[1, 2, 2, 3]]))
    named, unnamed = (choose_parts(cells, n, {}, rare=0, most=None) for n in ({1: "Left-arm", 3: "Right-arm"}, {}))
    assert (mirror_classes(named, cells), mirror_classes(unnamed, cells)) == ((0, 3, 2, 1), None)


def test_mannequins_follow_from_their_seed_and_are_true_solids():
    assert np.array_equal(mannequins.snapshot(3, 64).photo, mannequins.snapshot(3, 64).photo)
    cameras = [mannequins.orbit_camera(math.radians(angle), 0.05, 96) for angle in (0, 20, 90)]
    views = [[mannequins.render(mannequins.mannequin(seed), camera) for seed in range(8)] for camera in cameras]
    front, turned, side = (torch.from_numpy(np.stack([each.labels for each in view])) for view in views)
    assert 0.4 < mean_width(side) / mean_width(front) < 0.8
    assert not front[:, [0, -1]].any() and not front[:, :, [0, -1]].any()
    depth = torch.from_numpy(views[0][0].depth)
    assert carried_agreement(front[0], depth, cameras[0], turned[0], cameras[1]) > 0.85
    assert carried_agreement(front[0], depth + 1, cameras[0], turned[0], cameras[1]) < 0.5


def test_the_real_photographs(real_data):
    people = opened(real_data / "people")
    assert (len(people.train), len(people.validation), people.frame(64)) == (903, 100, (64, 44))
    assert len(people.parts) == 10 and {"skin", "hair", "shoes"} <= set(people.parts.names)


def test_a_lossy_map_is_refused(tmp_path):
    Image.fromarray(VALUES).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="compression changes labels"):
        read_part_map(tmp_path / "a.jpg")
