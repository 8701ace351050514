"""`voxloom.train` does as the command does."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import voxloom
from tests.yards import train, write_yard, yard

TINY = {"model": {"stem": 8, "encoder": [8] * 4, "decoder": (8,) * 4}, "crop": 800, "batch_size": 1}


def test_it_trains_the_commands_model_continues_it_and_loads(cli, tmp_path):
    for seed in range(2):
        write_yard(tmp_path / f"yards/{seed}.ply", seed)
    assert train(cli, tmp_path / "yards", tmp_path / "command", "--device", "cpu", steps=2).code == 0
    run = voxloom.train("minkunet-small", data=tmp_path / "yards", out=tmp_path / "a", steps=2, device="cpu", **TINY)
    assert run.finished and voxloom.load(run).checksum == voxloom.load(tmp_path / "command").checksum
    assert voxloom.train("minkunet-small", out=tmp_path / "a", steps=3).step == 3
    assert len(voxloom.load(run).predict(yard())) == len(yard())

    events = EventAccumulator(str(tmp_path / "a/tensorboard/scalars")).Reload()
    row = metadata.parse_session_start_info_plugin_data(
        events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    )
    assert row.hparams["model.stem"].number_value == 8 and str(tmp_path) not in row.hparams["data"].string_value


@pytest.mark.parametrize(("more", "named"), [({"stpes": 3}, "steps"), ({"device": "gpu"}, "cuda:1")])
def test_a_wrong_setting_is_named(tmp_path, more, named):
    with pytest.raises(voxloom.InputError, match=named):
        voxloom.train("minkunet-small", data="simulated", out=tmp_path, **more)
