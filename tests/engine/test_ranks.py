"""Several ranks, with real processes on loopback."""

import re
import signal
from contextlib import ExitStack

import psutil
import pytest
import torch

from tests.processes import Process, assert_same_weights, finish, free_port, saved_step
from voxloom.engine.checkpoints import read_checkpoint
from voxloom.engine.model_file import read_model

PLAIN = ["--model.norm", "false", "--model.dropout", 0, "--unlabelled", "2,3", "--optimizer.clip", 1]


def torchrun_nodes(stack, command):
    port = free_port()
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    launchers = [[*launcher, f"--master-port={port}", f"--node-rank={node}"] for node in range(2)]
    return [stack.enter_context(Process(*command, launcher=each)) for each in launchers]


def test_two_ranks_match_one_process_on_unequal_point_counts(toy, cli, tmp_path):
    assert cli(*toy, *PLAIN, "--batch-size", 4, "--out", tmp_path / "one").code == 0
    finish(*toy, *PLAIN, "--batch-size", 1, "--accumulate", 2, "--devices", 2, "--out", tmp_path / "two")
    assert_same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-6)


@pytest.mark.parametrize(("ranks", "samples"), [(2, 3), (3, 2)])
def test_validation_is_equal_at_every_world_size(toy, cli, tmp_path, ranks, samples):
    command = [*toy, "--validation-samples", samples]
    finish(*command, "--devices", ranks, "--out", tmp_path / "many")
    assert cli(*command, "--resume", tmp_path / "many/checkpoint.pt", "--out", tmp_path / "one").code == 0
    assert read_model(tmp_path / "one")[0]["metrics"] == read_model(tmp_path / "many")[0]["metrics"]


def test_a_nan_on_one_rank_skips_the_step_everywhere(toy, tmp_path):
    bad = ["--nan-steps", 2, "--nan-rank", 1, "--steps", 3, "--every.save", 1, "--keep.all"]
    finish(*toy, *bad, "--devices", 2, "--out", tmp_path)
    before, after = (read_checkpoint(tmp_path / f"checkpoints/step-0000000{step}.pt")["learning"] for step in (2, 3))
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert "rank 1: cloud " in (tmp_path / "train.log").read_text()


def test_an_unreadable_sample_on_one_rank_is_one_clear_error(toy, tmp_path):
    with Process(*toy, "--unreadable", 4, "--workers", 1, "--devices", 2, "--out", tmp_path) as process:
        assert process.wait() == 2
        assert process.errors.count("cloud 4 is cut short") == 1
        assert "Traceback" not in process.errors


def test_two_torchrun_nodes_stop_together_on_sigterm_to_either_and_go_on(toy, cli, tmp_path):
    command = [*toy, *PLAIN, "--optimizer.schedule", "constant", "--every.save", 1, "--keep.all"]
    run = tmp_path / "nodes"
    for victim in range(2):
        before = saved_step(run)
        with ExitStack() as stack:
            nodes = torchrun_nodes(stack, [*command, "--steps", 1_000_000, "--out", run])
            assert nodes[0].wait_until(lambda: saved_step(run) > before + 3), nodes[0].errors  # noqa: B023
            (rank,) = psutil.Process(nodes[victim].popen.pid).children()
            rank.send_signal(signal.SIGTERM)
            for node in nodes:
                node.wait()
                assert re.search(r"exitcode\s*: 75", node.errors), node.errors
            assert f"Stopped at step {saved_step(run)} " in nodes[0].errors
    assert cli(*command, "--steps", 8, "--batch-size", 4, "--out", tmp_path / "one").code == 0
    states = [read_checkpoint(each / "checkpoints/step-00000008.pt") for each in (run, tmp_path / "one")]
    torch.testing.assert_close(*(state["learning"]["weights"] for state in states), rtol=0, atol=1e-6)


def test_a_run_in_epochs_keeps_its_length_on_more_ranks(toy, cli, tmp_path):
    assert cli(*toy, "--samples", 8, "--epochs", 2, "--out", tmp_path).code == 0
    finish(*toy, "--samples", 8, "--epochs", 4, "--devices", 2, "--out", tmp_path)
    progress = read_checkpoint(tmp_path / "checkpoint.pt")["progress"]
    assert (progress["step"], progress["position"]) == (12, 32)


def test_ranks_started_as_srun_starts_them_train_together(toy, cli, tmp_path):
    job = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NNODES": "2"}
    job |= {"SLURM_JOB_NAME": "toy", "SLURM_LOCALID": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with ExitStack() as stack:
        environments = [{**job, "SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]
        tasks = [stack.enter_context(Process(*toy, *PLAIN, "--out", tmp_path / "two", env=e)) for e in environments]
        assert [task.wait() for task in tasks] == [0, 0], tasks[0].errors
    assert cli(*toy, *PLAIN, "--batch-size", 4, "--out", tmp_path / "one").code == 0
    assert_same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-6)
