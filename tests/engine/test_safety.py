"""A run loses nobody's work, stops when a scheduler asks, and keeps to its own machine."""

import os
import signal

import psutil
import pytest

from tests.engine.toy import Toy
from tests.processes import Process, assert_same_weights, saved_step
from tests.yards import contents
from voxloom import InputError
from voxloom.engine.model_file import read_model


def test_another_programs_files_are_refused_and_edited_ones_kept(fit, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / "metrics.jsonl").write_text("theirs")
    with pytest.raises(InputError, match="--overwrite"):
        fit()
    assert (run / "metrics.jsonl").read_text() == "theirs" and not (run / "train.log").exists()
    fit(overwrite=True)
    (run / "report.html").write_text("with my notes")
    assert fit(changes={"steps": 14}, overwrite=True).step == 14
    assert (run / "report.edited-1.html").read_text() == "with my notes" and len(list(run.glob("*edited*"))) == 1


def test_overwrite_deletes_nothing_until_the_new_run_can_start(fit, tmp_path):
    other, before = fit("other").folder, contents(fit().folder)
    with pytest.raises(InputError, match=r"model\.width: 8 -> 9"):
        fit(changes={"model.width": 9}, resume=other / "checkpoint.pt", overwrite=True)
    for init, phrase in [(tmp_path / "typo", "does not exist"), (other, "does not fit")]:
        with pytest.raises(InputError, match=phrase):
            fit(changes={"model.width": 9, "init": init}, overwrite=True)
    assert contents(tmp_path / "run") == before


def test_overwrite_deletes_only_what_the_refusal_named(fit, tmp_path):
    run, mine = tmp_path / "run", ["checkpoints/thesis.ckpt", "previews/photo.png", "tensorboard/notes.txt"]
    for name in ("report.html", "checkpoints/best.pt", *mine):
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text("mine")
    with pytest.raises(InputError, match=r"report\.html, \S+best\.pt would be replaced"):
        fit()
    for seed in (0, 1):
        assert fit(changes={"seed": seed, "every.preview": 6}, overwrite=True).finished
    assert [(run / name).read_text() for name in mine] == ["mine"] * 3


@pytest.mark.parametrize("part", ["card", "weights"])
def test_one_changed_byte_of_a_model_is_noticed(fit, part):
    path = fit().folder / "model.safetensors"
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b": 0.2", b": 4.2") if part == "card" else whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(InputError, match="is damaged"):
        read_model(path)


@pytest.mark.parametrize("keep", [{"keep.all": True}, {"keep.last": 9}])
def test_kept_checkpoints_outlive_a_start_without_the_flag(fit, tmp_path, keep):
    fit(changes={"steps": 4, "every.save": 1, **keep})
    kept = set(contents(tmp_path / "run/checkpoints"))
    for steps in (8, 12):
        fit(changes={"steps": steps, "every.save": 1})
    assert len(kept) == 5 and len(set(contents(tmp_path / "run/checkpoints")) - kept) == 2
    assert kept <= set(contents(tmp_path / "run/checkpoints"))


def test_an_emptied_config_comes_back_from_the_checkpoint(toy, cli, tmp_path):
    assert cli(*toy, "--samples", 5, "--out", tmp_path).code == 0
    before = (tmp_path / "config.yaml").read_text()
    for command in ([*toy, "--samples", 5], ["train", tmp_path / "config.yaml"]):
        (tmp_path / "config.yaml").write_text("")
        assert cli(*command, "--out", tmp_path).code == 0 and (tmp_path / "config.yaml").read_text() == before


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_ends_a_validation_between_samples(fit, tmp_path, number):
    scored = []

    class Signalled(Toy):
        def evaluate(self, cursor):
            cursor.map(lambda index: (scored.append(index), os.kill(os.getpid(), number)), 50)
            return super().evaluate(cursor)

    stopped = fit(task=Signalled)
    assert not stopped.finished and scored == [0] and saved_step(tmp_path / "run") == 12
    assert fit().metrics == fit("whole").metrics
    assert_same_weights(tmp_path / "run", tmp_path / "whole")


def test_a_command_typed_into_an_interactive_slurm_job_runs_alone(fit, monkeypatch):
    job = {"STEP_NUM_TASKS": "2", "NTASKS": "2", "NNODES": "1", "PROCID": "0", "LOCALID": "0", "JOB_NAME": "bash"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert fit().finished


def test_ranks_on_one_machine_listen_on_loopback_only(toy, tmp_path):
    with Process(*toy, "--devices", 2, "--steps", 1_000_000, "--every.save", 1, "--out", tmp_path) as process:
        assert process.wait_until(lambda: saved_step(tmp_path)), process.errors
        first = psutil.Process(process.popen.pid)
        sockets = [each for rank in (first, *first.children()) for each in rank.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
