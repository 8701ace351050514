"""Train a model of your own on voxloom's engine: here, one that tells a ball's points from a cube's.

Run it as a script, or with: voxloom train examples/own_task.py:Shapes --out runs/shapes
"""

from dataclasses import dataclass

import numpy as np
import torch

from voxloom.engine import Cursor, Loss, Objective, Samples, Task, TrainSettings, train


@dataclass(frozen=True, kw_only=True)
class Settings(TrainSettings):
    points: int = 64


class Shapes(Task):
    defaults = Settings(steps=200, batch_size=16)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.model = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))

    def sample(self, index: int, rng: np.random.Generator) -> tuple[torch.Tensor, int]:
        points = rng.normal(size=(self.settings.points, 3)).astype(np.float32)
        points /= np.linalg.norm(points, ord=(2, np.inf)[index % 2], axis=1, keepdims=True)
        return torch.from_numpy(points), index % 2

    def batches(self, cursor: Cursor) -> Samples:
        return Samples(1000, self.sample)

    def loss(self, batch: list[torch.Tensor], cursor: Cursor) -> Loss:
        points, labels = batch
        logits = self.model(points).amax(dim=1)
        return Loss(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"), len(labels))

    def objectives(self) -> list[Objective]:
        return [Objective("classify", self.model, self.loss, self.settings.optimizer)]

    def evaluate(self, cursor: Cursor) -> dict[str, float]:
        def correct(index: int) -> bool:
            points, label = self.sample(index, cursor.rng(index))
            return self.model(points.to(cursor.device)).amax(dim=0).argmax().item() == label

        return {"accuracy": sum(cursor.map(correct, 100)) / 100}


if __name__ == "__main__":
    print(train(Shapes, Shapes.defaults, "runs/shapes"))
