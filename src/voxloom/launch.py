"""What torchrun, srun or a parent run says of this process, by its environment alone."""

import os


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def under_srun() -> bool:
    """A batch script has SLURM_NTASKS too, but only srun starts that many processes.

    Under `srun --pty bash`, only the first of them has the terminal, so what is typed there runs alone.
    """
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive") or "SLURM_PTY_PORT" in os.environ
    return not interactive and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


def launched_ranks() -> int:
    """How many processes a launcher has started, on all nodes."""
    return int(os.environ.get("WORLD_SIZE") or (os.environ["SLURM_NTASKS"] if under_srun() else 1))


def is_first() -> bool:
    """Whether this process speaks for the whole run."""
    return all(os.environ.get(key, "0") == "0" for key in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def is_first_here() -> bool:
    """Whether this process speaks for its machine."""
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0") if under_srun() else "0") == "0"
