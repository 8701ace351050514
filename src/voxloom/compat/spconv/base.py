"""The class that marks a module as taking sparse tensors."""

from torch import nn


class SparseModule(nn.Module):
    """`SparseSequential` hands a subclass the whole sparse tensor, and other modules only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
