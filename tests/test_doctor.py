"""`voxloom doctor`, and what is said while kernels compile."""

import json
import logging
import sys
import types

import pytest
import torch

from voxloom.diagnosis import machine, rehearsals
from voxloom.ops.runtime import kernel, kernel_cache, selfcheck, simd
from voxloom.ops.sparse_conv import choice
from voxloom.reconstruct.atlas.model import Reconstructor


@pytest.fixture(autouse=True)
def _no_earlier_checks(monkeypatch):
    monkeypatch.setattr(selfcheck, "OUTCOMES", {})
    for check in (choice.fused_epilogue_works, choice.has_native_int8):
        check.cache_clear()


def test_every_system_is_rehearsed_and_checked(cli):
    noise = torch.get_rng_state()
    result = cli("doctor", "--json")
    found = json.loads(result.out)
    assert {found["kernels"][name] for name in rehearsals.chosen_systems([])} == {"ready"}, found["kernels"]
    assert result.code == 0
    assert found["processor"]["vector_bits"] == 32 * simd.LANES and found["devices"]["cpu"] == "usable"
    assert found["self_checks"]["float32 kernel"] == "passed"
    assert ("int8 kernel" in found["self_checks"]) == (simd.INT8_PRODUCT is not None)
    assert torch.equal(torch.get_rng_state(), noise)


def test_the_built_in_model_of_rooms_is_rehearsed(monkeypatch):
    meshes, predict = [], Reconstructor.predict
    monkeypatch.setattr(Reconstructor, "predict", lambda model, frames: meshes.append(predict(model, frames)))
    assert rehearsals.check_kernels(["reconstruct"])[0]["reconstruct"] == "ready"
    assert meshes[0].fields["inferred"].any()  # Only then has every step of completion run.


def test_failures_are_named_and_stop_nothing_else(cli, monkeypatch):
    wrong = lambda _: selfcheck.passes("The odd kernel", lambda: [(torch.ones(1), 2 * torch.ones(1))], 0.1)  # noqa: E731
    monkeypatch.setattr(rehearsals, "_REHEARSALS", {"map": lambda _: 1 / 0, "label": wrong})
    result = cli("doctor")
    assert result.code == 1 and "These failed: map, odd kernel." in result.err
    assert "failed: ZeroDivisionError" in result.out and "ready" in result.out and "processor.features" in result.out


def test_an_unknown_system_is_refused(cli):
    result = cli("doctor", "segmnet")
    assert result.code == 2 and "segment" in result.err and not result.out


def test_an_unusable_gpu_is_described(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(machine, "device_fault", lambda _: "no kernel image is available")
    assert machine.describe_machine()["devices"]["cuda:0"] == "unusable: no kernel image is available"
    assert machine.usable_gpus() == []


def test_compiling_is_announced_but_loading_is_not(tmp_path, monkeypatch, caplog):
    source = tmp_path / "cpu.py"
    source.write_text("def answer():\n    return 42\n")
    caplog.set_level(logging.INFO, kernel_cache.__name__)
    for _ in range(2):
        monkeypatch.setattr(kernel_cache, "_announced", set())
        monkeypatch.setitem(sys.modules, "voxloom.ops.sample.cpu", module := types.ModuleType("voxloom.ops.sample.cpu"))
        exec(compile(source.read_text(), source, "exec"), vars(module))
        assert kernel(module.answer)() == 42
    assert caplog.text.count("Compiling the kernels of sample. This happens once; `voxloom doctor`") == 1
