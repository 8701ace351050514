import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import voxloom
from tests.generate.fixtures import pixels, write_people
from voxloom.datasets.simulated import mannequins
from voxloom.generate.inversion import invert_layout, invert_texture
from voxloom.generate.layout.network import to_labels
from voxloom.metrics.inception import Inception
from voxloom.nn.resnet import ResNet


@pytest.fixture
def draw(cli, layout_run, texture_run, tmp_path):
    def run(*words, out="out"):
        result = cli("generate", layout_run, "--texture", texture_run, "--out", tmp_path / out, *words)
        assert result.code == 0, result.err
        assert f" {len(list((tmp_path / out).iterdir()))} files" in result.out
        return tmp_path / out

    return run


@pytest.fixture
def score(cli, people_folder):
    def run(model, *words):
        result = cli("evaluate", model, "--data", people_folder, "--json", "--samples", 4, *words)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run


def test_maps_have_the_frame_of_the_data_and_follow_from_the_seed(cli, draw, layout_run, tmp_path):
    assert cli("generate", layout_run, "--out", tmp_path / "maps", "--count", 2, "--device", "cpu").code == 0
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {
        "0000.labels.png",
        "0001.labels.png",
        "classes.txt",
    }
    labels = pixels(tmp_path / "maps/0001.labels.png")
    assert labels.shape == (32, 20) and labels[0, 0] == 0 and 0 < labels.max() < 8
    same, other = draw("--count", 3), draw("--count", 2, "--seed", 1, out="other")
    assert np.array_equal(labels, pixels(same / "0001.labels.png"))
    assert not np.array_equal(labels, pixels(other / "0001.labels.png"))
    photo = pixels(same / "0001.png")
    assert photo.shape == (32, 20, 3) and photo[labels == 0].mean() > 245 and photo[labels > 0].mean() < 200


def test_held_factors_stay(draw):
    def differ(out, ending):
        first, *rest = (pixels(out / f"000{index}.{ending}") for index in range(4))
        return any(not np.array_equal(first, each) for each in rest)

    painted = draw("--count", 4, "--hold", "pose", "garment", "view", out="painted")
    assert not differ(painted, "labels.png") and differ(painted, "png")
    clothed = draw("--count", 4, "--hold", "pose", "--hold", "view", out="clothed")
    outlines = np.stack([pixels(clothed / f"000{index}.labels.png") > 0 for index in range(4)])
    assert outlines.all(axis=0).sum() > 0.7 * outlines.any(axis=0).sum() and differ(clothed, "labels.png")
    assert not differ(draw("--count", 4, "--hold", "pose", "garment", "view", "texture", out="all"), "png")


def test_animations_and_geometry(draw):
    moves = ["--turntable", "--sweep", "elevation", "x", "y", "z", "--morph", "pose", "garment", "texture"]
    out = draw("--count", 1, "--frames", 3, *moves, "--depth", "--normals", "--mesh")
    for name in ("turntable", "elevation", "x", "y", "z", "pose", "garment", "texture"):
        with Image.open(out / f"0000.{name}.gif") as animation:
            assert (animation.n_frames, animation.size) == (3, (20, 32))
    labels, depth = pixels(out / "0000.labels.png"), np.load(out / "0000.depth.npy")
    assert np.array_equal(depth > 0, labels > 0) and abs(depth[labels > 0] - 2.732).max() < 0.2
    assert pixels(out / "0000.normals.png")[labels > 0, 2].min() >= 127
    extent = np.ptp(voxloom.read_mesh(out / "0000.ply").xyz, axis=0)
    assert extent[2] > 1.5 * extent[:2].max()


def test_texture_comes_from_the_reference(draw, layout_run, texture_run, people_folder, tmp_path):
    labels, means = people_folder / "labels/0.png", []
    for name, color in (("red", (200, 30, 30)), ("blue", (30, 30, 200))):
        Image.new("RGB", (20, 32), color).save(tmp_path / f"{name}.png")
        out = draw("--count", 1, "--reference", tmp_path / f"{name}.png", "--reference-labels", labels, out=name)
        means.append(pixels(out / "0000.png")[pixels(out / "0000.labels.png") > 0].mean(axis=0))
    assert means[0][0] - means[0][2] > means[1][0] - means[1][2] + 5
    Image.new("RGB", (70, 50)).save(tmp_path / "wide.jpg")
    layout, texture = voxloom.load(layout_run), voxloom.load(texture_run)
    expected = texture.paint(layout.planes(layout.draw(1)), texture.encode(torch.zeros(1, 3, 50, 70)))
    painted = pixels(draw("--count", 1, "--reference", tmp_path / "wide.jpg") / "0000.png")
    assert np.allclose(painted, 255 * expected[0].permute(1, 2, 0).numpy(), atol=1)


def test_inversion_finds_a_figure_and_its_texture_again(layout_run, texture_run):
    layout, texture = voxloom.load(layout_run), voxloom.load(texture_run)
    planes, code = layout.planes(layout.draw(1, seed=5)), texture.draw(1)
    truth, found = to_labels(planes), layout.labels(invert_layout(layout, planes[0], 40))
    assert (truth != found).sum() < 0.25 * truth.count_nonzero()
    photo = texture.paint(planes, code)
    codes = texture.encode(photo), invert_texture(texture, planes[0], photo[0], 30, None)
    encoded, fitted = ((texture.paint(planes, each) - photo).abs().mean() for each in codes)
    assert fitted < 0.6 * encoded


def test_editing_keeps_the_photographs_outline(draw, people_folder):
    labels = people_folder / "labels/2.png"
    edit = [
        "--edit",
        people_folder / "images/2.png",
        "--edit-labels",
        labels,
        "--edit-steps",
        20,
        "--backbone-weights",
        "none",
    ]
    out = draw(*edit, "--hold", "pose", "view", "--count", 2)
    real, edited = pixels(labels) > 0, pixels(out / "0001.labels.png") > 0
    assert (real & edited).sum() / (real | edited).sum() > 0.6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--count", 0], "at least 1"),
        (["--seed", -1], "negative"),
        (["--device", "abacus"], "cannot be used"),
        (["--hold", "hat"], "invalid choice"),
        (["--span", 0, 1], "exactly one --sweep"),
        (["--sweep", "x", "--span", 0, "nan"], "must lie between"),
        (["--reference", "a.png"], "needs a texture model"),
        (["--edit", "a.png"], "--edit-labels"),
        (["--edit-labels", "absent.png"], "absent.png does not exist"),
    ],
)
def test_bad_requests_write_nothing(cli, layout_run, tmp_path, words, message):
    result = cli("generate", layout_run, "--out", tmp_path / "out", *words)
    assert (result.code, message in result.err) == (2, True), result.err
    assert not (tmp_path / "out").exists()


def test_swapped_models_and_overwritten_inputs_are_refused(cli, layout_run, texture_run, people_folder, tmp_path):
    result = cli("generate", texture_run, "--out", tmp_path)
    assert (result.code, "needs sgan-layout" in result.err) == (2, True)
    photo = shutil.copy(people_folder / "images/0.png", tmp_path / "0001.png")
    result = cli("generate", layout_run, "--texture", texture_run, "--reference", photo, "--out", tmp_path)
    assert (result.code, "never overwritten" in result.err) == (2, True)


@pytest.mark.parametrize("name", ["0001.png", "0000.labels.png", "classes.txt"])
def test_a_datasets_files_are_never_replaced(cli, layout_run, people_folder, tmp_path, name):
    theirs = shutil.copy(people_folder / "labels/0.png", tmp_path / name)
    result = cli("generate", layout_run, "--out", tmp_path)
    assert (result.code, name in result.err, list(tmp_path.iterdir())) == (2, True, [theirs])


def test_a_rerun_replaces_its_own_files_and_clears_those_that_would_no_longer_match(cli, draw, layout_run):
    out = draw("--count", 1)
    before, result = pixels(out / "0000.labels.png"), cli("generate", layout_run, "--out", out, "--seed", 1)
    assert result.code == 0 and not (out / "0000.png").exists() and len(list(out.iterdir())) == 8 + 1
    assert not np.array_equal(before, pixels(out / "0000.labels.png"))


def test_the_models_take_arrays_of_any_size_and_name_wrong_ones(layout_run, texture_run):
    layout, texture = voxloom.load(layout_run), voxloom.load(texture_run)
    figures = layout.draw(2)
    assert layout.classes.names == texture.classes.names == mannequins.CLASSES
    assert torch.equal(layout.labels(figures.turned(np.array([0.0, 1.0])))[1], layout.labels(figures[1].turned(1))[0])
    planes, code = layout.planes(figures), texture.encode(np.full((1, 3, 50, 70), 0.5))
    assert torch.equal(texture.paint(planes.double().numpy(), code.numpy()), texture.paint(planes, code.repeat(2, 1)))
    for message, call in {
        "count of at least 1": lambda: layout.draw(0),
        "one angle or 2": lambda: figures.turned([0, 1, 2]),
        r"\(B, 3, H, W\)": lambda: texture.encode(np.zeros((1, 32, 20, 3))),
        "by 255": lambda: texture.encode(np.full((1, 3, 32, 20), 200, np.uint8)),
        r"\(B, 8, H, W\)": lambda: texture.paint(layout.labels(figures), code),
        "one code or 2": lambda: texture.paint(planes, texture.draw(3)),
    }.items():
        with pytest.raises(voxloom.InputError, match=message):
            call()


def test_resnet_scores_are_never_called_fid(score, layout_run, texture_run, tmp_path):
    safetensors.torch.save_file(ResNet().state_dict(), tmp_path / "resnet.safetensors")
    backbone = ["--backbone-weights", tmp_path / "resnet.safetensors"]
    maps = score(layout_run, *backbone, "--inversions", 1, "--inversion-steps", 5)
    assert (maps["people"], maps["undefined"]) == (4, [])
    wanted = {"frechet_resnet18_of_maps", "novelty", "view_consistency", "reconstruction_error", "area_share/skin"}
    assert wanted | {"precision", "precision/noise", "recall/real", "recall_resnet18_of_maps"} <= set(maps["metrics"])
    assert (maps["metrics"]["novelty/copies"], maps["metrics"]["novelty/real"]) == (0, 1)
    painted = score(layout_run, *backbone, "--inversions", 0, "--texture", texture_run)["metrics"]
    repainted = score(texture_run, *backbone)["metrics"]
    assert painted["frechet_resnet18"] > 0 and repainted["frechet_resnet18_repainted"] > 0
    assert not any("fid" in name for name in (*maps["metrics"], *painted, *repainted))
    assert score(texture_run, "--backbone-weights", "none", "--dataset.pad")["undefined"] == ["frechet_resnet18"]


def test_fid_needs_the_inception_weights_that_define_it(cli, score, layout_run, people_folder, tmp_path):
    weights = Inception().state_dict()
    for name, classes in (("fid.pth", 1008), ("torchvision.pth", 1000)):
        torch.save({**weights, "fc.weight": torch.zeros(classes, 1)}, tmp_path / name)
    quick = ["--backbone-weights", "none", "--inversions", 0, "--samples", 2]
    before = torch.get_rng_state()
    assert "fid_of_maps" in score(layout_run, *quick, "--inception", tmp_path / "fid.pth")["metrics"]
    assert torch.equal(before, torch.get_rng_state())
    result = cli("evaluate", layout_run, "--data", people_folder, *quick, "--inception", tmp_path / "torchvision.pth")
    assert (result.code, "1000 classes" in result.err) == (2, True)


def test_a_model_is_not_scored_on_what_it_trained_on_nor_on_other_classes(cli, layout_run, people_folder, tmp_path):
    folder = write_people(tmp_path / "seen", 1)
    result = cli("evaluate", layout_run, "--data", folder, "--backbone-weights", "none")
    assert (result.code, "held out" in result.err) == (2, True)
    (folder / "classes.txt").write_text("background\nhat\n")
    result = cli("evaluate", layout_run, "--data", folder, "--backbone-weights", "none")
    assert (result.code, "'hat'" in result.err, "'skin'" in result.err) == (2, True, True)
