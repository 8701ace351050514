"""Resuming, checkpoints and records, in one process."""

import errno
import itertools
import json
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.engine.toy import Toy
from tests.processes import assert_same_weights
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.metrics_logger import read_records
from voxloom.engine.model_file import read_model
from voxloom.errors import InputError, NoResultError

CONSTANT = {"optimizer.schedule": "constant"}


def steps_of(run, phase):
    return [record["step"] for record in read_records(run) if record["phase"] == phase]


def test_raising_steps_extends_a_run_and_a_finished_one_does_nothing(fit):
    whole = fit("whole", CONSTANT).folder
    fit("parts", {**CONSTANT, "steps": 5})
    parts = fit("parts", CONSTANT).folder
    assert_same_weights(whole, parts)
    files = [parts / name for name in ("checkpoint.pt", "model.safetensors", "report.html", "config.yaml")]
    stamps = [file.stat().st_mtime_ns for file in files]
    assert fit("parts", CONSTANT).metrics == read_model(parts)[0]["metrics"]
    assert fit("parts", {**CONSTANT, "steps": 3}).step == 12
    assert [file.stat().st_mtime_ns for file in files] == stamps


def test_exit_after_saves_and_the_same_command_continues(toy, cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("voxloom.engine.stopping.time", SimpleNamespace(monotonic=itertools.count().__next__))
        assert cli(*toy, "--out", tmp_path / "stopped", "--exit-after", 5).code == 75
    assert read_checkpoint(tmp_path / "stopped/checkpoint.pt")["progress"]["step"] == 4
    assert [cli(*toy, "--out", tmp_path / name).code for name in ("stopped", "whole")] == [0, 0]
    assert_same_weights(tmp_path / "stopped", tmp_path / "whole")


def test_the_saved_settings_alone_repeat_the_run(toy, cli, tmp_path):
    cli(*toy, "--seed", 3, "--model.width", 5, "--optimizer.betas", 0.5, 0.9, "--epochs", 2, "--out", tmp_path / "a")
    assert cli("train", tmp_path / "a/config.yaml", "--out", tmp_path / "b").code == 0
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert steps_of(tmp_path / "b", "validation") == [7]


def test_without_out_the_folder_is_named_from_the_changes(toy, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*toy, "--seed", 3, "--model.width", 5, "--steps", 2)
    cli(*toy, "--model.width", 5, "--seed", 3, "--steps", 4)
    (run,) = Path("runs").iterdir()
    assert run.name.startswith("Toy,model.width=5,seed=3-")
    assert steps_of(run, "validation") == [2, 4]


def test_a_named_checkpoint_resumes_with_its_optimiser(fit, tmp_path):
    whole = fit("whole", {"every.save": 4, "keep.all": True}).folder
    branch = fit("branch", resume=whole / "checkpoints/step-00000004.pt").folder
    assert_same_weights(whole, branch)
    with pytest.raises(InputError, match=r"absent\.pt does not exist"):
        fit("other", resume=tmp_path / "absent.pt")


def test_repeating_a_command_that_names_a_checkpoint_does_not_go_back(fit, caplog):
    named = fit("first", {"steps": 2}).folder / "checkpoint.pt"
    fit("second", {"steps": 5}, resume=named)
    fit("second", {"steps": 6}, resume=named)
    assert "at step 5" in caplog.text


def test_a_checkpoint_of_another_run_replaces_nothing(fit):
    other, before = fit("other").folder, fit(changes={"seed": 1}).metrics
    with pytest.raises(InputError, match="holds a run already"):
        fit(resume=other / "checkpoint.pt")
    assert fit(changes={"seed": 1}).metrics == before


def test_going_back_keeps_the_later_work_and_the_named_file(fit):
    run = fit(changes={"every.save": 4}).folder
    for steps in (11, 20):
        fit(changes={"every.save": 1, "steps": steps}, resume=run / "checkpoints/step-00000008.pt")
    (aside,) = run.glob("checkpoints/after-step-8-*")
    assert read_model(aside)[0]["step"] == read_checkpoint(aside / "step-00000012.pt")["progress"]["step"] == 12
    assert list(Checkpoints(run).numbered()) == [8, 19, 20]


def test_a_users_own_config_is_not_replaced(fit, tmp_path):
    (tmp_path / "config.yaml").write_text("# mine")
    with pytest.raises(InputError, match="would be replaced"):
        fit(".")


def test_settings_that_are_newer_than_a_checkpoint_do_not_block_it(fit):
    path = fit().folder / "checkpoint.pt"
    state = read_checkpoint(path)
    del state["settings"]["model"]["width"], state["settings"]["adversary"]
    torch.save(state, path)
    assert fit(changes={"steps": 13}).step == 13


def test_data_that_changes_the_preprocessing_is_refused(fit):
    class Scaled(Toy):
        mean = 1.0

        def card(self):
            return {"preprocessing": {"mean": [self.mean]}}

    fit(task=Scaled)
    Scaled.mean = 1.1
    with pytest.raises(InputError, match="has the data changed"):
        fit(task=Scaled)


def test_changed_settings_are_refused_with_the_difference(fit):
    checkpoint = fit().folder / "checkpoint.pt"
    with pytest.raises(InputError, match=r"model\.width: 8 -> 9"):
        fit(changes={"model.width": 9}, resume=checkpoint)
    with pytest.raises(InputError, match=r"optimizer\.lr: 0\.01 -> 0\.5"):
        fit(changes={"optimizer.lr": 0.5})
    assert fit(changes={"optimizer.lr": 0.5, "steps": 13}, resume=checkpoint).step == 13


@pytest.mark.parametrize(("mode", "step"), [("max", 2), ("min", 4)])
def test_the_best_is_remembered_across_a_resume(fit, mode, step):
    changes = {"scores": [3, 9, float("inf") * (-1 if mode == "max" else 1), 1, 5, 4], "every.validate": 1}
    changes |= {"best": {"metric": "score", "mode": mode}}
    fit(changes={**changes, "steps": 4})
    run = fit(changes={**changes, "steps": 6}).folder
    card, weights = read_model(run)
    best = read_checkpoint(run / "checkpoints/best.pt")
    assert card["step"] == best["progress"]["step"] == step
    assert torch.equal(weights["head.weight"], best["learning"]["weights"]["model.head.weight"])


def test_an_unknown_best_metric_is_an_error(fit):
    with pytest.raises(InputError, match="Did you mean 'error'"):
        fit(changes={"best.metric": "eror"})
    assert fit(changes={"best.metric": "error"}).metrics


@pytest.mark.parametrize(
    ("keep", "steps"),
    [
        ({"last": 3}, [10, 11, 12]),
        ({"last": 1, "every_steps": 5}, [5, 10, 12]),
        ({"last": 1, "every_hours": 1e-9}, list(range(1, 13))),
        ({"last": 1, "every_hours": 5}, [12]),
        ({"all": True}, list(range(1, 13))),
    ],
)
def test_checkpoints_are_kept_by_policy(fit, keep, steps):
    assert list(Checkpoints(fit(changes={"keep": keep, "every.save": 1}).folder).numbered()) == steps


def test_cadence_in_steps_in_epochs_and_never(fit):
    run = fit("some", {"every": {"validate": "1 epoch", "log": 5, "preview": 8}}).folder
    assert steps_of(run, "validation") == [4, 7, 11, 12]
    assert steps_of(run, "train") == [5, 10, 12]
    assert sorted(path.name for path in (run / "previews").iterdir()) == ["grey-00000008.png", "grey-00000012.png"]
    run = fit("never", {"every": {"validate": 0, "log": 0, "preview": 0, "save": 0}}).folder
    assert (steps_of(run, "validation"), steps_of(run, "train"), list(Checkpoints(run).numbered())) == ([12], [], [12])


def test_a_crash_in_validation_loses_no_training(fit, tmp_path):
    class Crashing(Toy):
        def evaluate(self, cursor):
            raise MemoryError

    with pytest.raises(MemoryError):
        fit(task=Crashing, changes={"every.validate": 5})
    assert read_checkpoint(tmp_path / "run/checkpoint.pt")["progress"]["step"] == 5
    assert steps_of(fit(changes={"every.validate": 5}).folder, "validation") == [5, 10, 12]


def test_a_dry_run_does_one_step_and_one_validation_and_keeps_nothing(fit):
    outcome = fit(dry_run=True)
    assert (outcome.step, outcome.folder.exists()) == (1, False)
    assert outcome.metrics["error"] > 0


def test_many_bad_steps_stop_the_run_and_leave_good_weights(fit, tmp_path):
    with pytest.raises(NoResultError, match="3 steps in a row"):
        fit(changes={"nan_steps": [4, 5, 6], "max_bad_steps": 3, "every.save": 1, "every.validate": 1})
    assert (
        read_model(tmp_path / "run")[0]["step"] == read_checkpoint(tmp_path / "run/checkpoint.pt")["card"]["step"] == 4
    )


def test_a_run_whose_every_step_is_bad_does_not_pass_for_finished(fit, tmp_path):
    with pytest.raises(NoResultError):
        fit(changes={"nan_steps": [0, 1, 2], "steps": 3})
    assert not (tmp_path / "run/model.safetensors").exists()
    with pytest.raises(NoResultError):
        fit(changes={"nan_steps": [0]}, dry_run=True)


@pytest.mark.parametrize("damage", ["cut", "flipped", "emptied"])
def test_a_damaged_checkpoint_is_named_and_the_previous_one_used(fit, caplog, damage):
    whole = fit("whole", CONSTANT).folder
    last = fit("run", {**CONSTANT, "steps": 8, "every.save": 4}).folder / "checkpoint.pt"
    content = bytearray(last.read_bytes())
    content[content.index(read_checkpoint(last)["learning"]["weights"]["model.head.weight"].numpy().tobytes())] ^= 1
    last.write_bytes({"cut": content[:-100], "flipped": content, "emptied": b""}[damage])
    assert_same_weights(whole, fit("run", CONSTANT).folder)
    assert f"{last} is damaged" in caplog.text
    assert "at step 4" in caplog.text


def test_a_model_is_not_replaced_when_its_checkpoints_are_gone(fit):
    run = fit().folder
    for path in run.rglob("*.pt"):
        path.unlink()
    with pytest.raises(InputError, match="would replace it"):
        fit()


def test_a_full_or_unwritable_folder_is_a_clear_error(fit, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        fit("file/run")
    before = (fit().folder / "checkpoint.pt").read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        fit(changes={"steps": 20})
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == before


def test_an_empty_dataset_is_refused_before_the_first_step(fit, tmp_path):
    with pytest.raises(InputError, match="no training samples"):
        fit(changes={"samples": 0})
    assert not (tmp_path / "run/checkpoint.pt").exists()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_reading_a_checkpoint_or_a_model_runs_no_code(tmp_path):
    torch.save({"format": 1, "task": Payload(tmp_path / "ran")}, tmp_path / "checkpoint.pt")
    (tmp_path / "model.safetensors").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    for read, name in [(read_checkpoint, "checkpoint.pt"), (read_model, "model.safetensors")]:
        with pytest.raises(InputError, match=name):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    torch.save({"format": 99}, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="format 99"):
        Checkpoints(tmp_path).newest()


def test_a_run_can_be_seen(toy, cli, tmp_path):
    result = cli(*toy, "--every.preview", 6, "--out", tmp_path)
    scalars, media = (EventAccumulator(str(tmp_path / "tensorboard" / kind)).Reload() for kind in ("scalars", "media"))
    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [(e.step, e.value) for e in scalars.Scalars("train/loss")] == [
        (record["step"], pytest.approx(record["loss"])) for record in records if record["phase"] == "train"
    ]
    assert not scalars.Tags()["images"]
    assert [event.step for event in media.Images("grey")] == [6, 12]
    assert b"width: 8" in media.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]
    assert "65 parameters" in (tmp_path / "train.log").read_text()
    for phase in ("loading", "stepping", "validating", "logging", "scoring"):
        assert f"time {phase}" in result.out
