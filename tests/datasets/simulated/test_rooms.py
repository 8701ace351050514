from voxloom.datasets.rgbd.captures import open_captures
from voxloom.datasets.simulated.furniture import CLASSES
from voxloom.datasets.simulated.rooms import Room


def test_a_seed_fixes_the_room():
    first, again, other = (Room(seed, 4, 32)[2] for seed in (0, 0, 1))
    assert first.color.equal(again.color) and not first.color.equal(other.color)


def test_rooms_are_closed_and_show_every_class():
    frames = [frame for seed in range(6) for frame in Room(seed, 8, 32)]
    assert min(frame.depth.min() for frame in frames) > 0.1
    assert {label for frame in frames for label in frame.labels.unique().tolist()} == set(range(len(CLASSES)))
    floor = frames[0].camera.unproject(frames[0].depth * (frames[0].labels == CLASSES.names.index("floor")))
    assert floor[:, 2].abs().max() < 1e-5


def test_training_validation_and_scoring_share_no_room():
    data = open_captures("simulated")
    rooms = [capture.fingerprint for split in (data.train, data.validation, data.test) for capture in split]
    assert len(set(rooms)) == len(rooms) == 64 + 4 + 8
