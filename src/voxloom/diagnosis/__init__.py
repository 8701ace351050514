"""What `voxloom doctor` finds out about an installation."""

from voxloom.diagnosis.machine import describe_machine
from voxloom.diagnosis.rehearsals import check_kernels, chosen_systems

__all__ = ["check_kernels", "chosen_systems", "describe_machine"]
