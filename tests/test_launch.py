import pytest

from voxloom.launch import launched_ranks


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({"SLURM_NTASKS": "4"}, 1),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}, 4),
        ({"WORLD_SIZE": "2"}, 2),
    ],
)
def test_only_a_launcher_makes_ranks(monkeypatch, variables, ranks):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launched_ranks() == ranks
