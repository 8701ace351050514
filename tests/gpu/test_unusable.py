"""A card that torch lists but cannot use, and one that runs out of memory."""

import pytest
import torch

import voxloom
from voxloom.cli import info
from voxloom.engine import stepper
from voxloom.engine.devices import launch
from voxloom.engine.settings import TrainSettings
from voxloom.segment.training.task import SegmentTask

TRAIN = ["train", "minkunet-small", "--data", "simulated:2", "--steps", 1, "--workers", 0, "--crop", 300]


@pytest.fixture(params=["no kernel image is available", "device(s) is/are busy or unavailable", "out of memory"])
def fault(request, monkeypatch):
    ones = torch.ones

    def failing(*shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            raise torch.AcceleratorError(f"CUDA error: {request.param}\nCompile with TORCH_USE_CUDA_DSA.")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", failing)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    return request.param


def test_a_model_falls_back_unless_the_card_was_asked_for(fault, caplog):
    assert voxloom.load("aerial").network.classifier.weight.is_cpu
    assert f"The GPU cannot be used (CUDA error: {fault})" in caplog.text
    with pytest.raises(voxloom.InputError, match="The device 'cuda' cannot be used"):
        voxloom.load("aerial", device="cuda")


@pytest.mark.parametrize("asked", [{}, {"accelerator": "cuda"}, {"devices": (0,)}])
def test_so_does_training(fault, caplog, asked):
    if asked:
        with pytest.raises(voxloom.InputError, match="cannot be used"), launch(TrainSettings(**asked)):
            pass
        return
    with launch(TrainSettings()) as ranks:
        assert ranks.device.type == "cpu" and fault in caplog.text


def out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def test_training_names_the_settings_to_lower(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(stepper.Stepper, "step", out_of_memory)
    result = cli(*TRAIN, "--out", tmp_path / "run")
    assert result.code == 2 and "ran out of memory after step 0" in result.err and "--batch-size" in result.err


def test_so_does_any_other_command(cli, monkeypatch):
    monkeypatch.setattr(info, "run", out_of_memory)
    result = cli("info", "scan.ply")
    assert result.code == 2 and "The GPU ran out of memory" in result.err and "--device cpu" in result.err


def test_the_allocators_cache_is_freed_around_validation(cli, monkeypatch, tmp_path):
    events = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("freed"))
    monkeypatch.setattr(SegmentTask, "evaluate", lambda *_: events.append("validated") or {})
    assert cli(*TRAIN, "--every.preview", 0, "--out", tmp_path / "run").code == 0
    assert events == ["freed", "validated", "freed"]
