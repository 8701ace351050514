import pytest
import torch

from voxloom.metrics.confusion import class_metrics, confusion_matrix


def scores(truth, prediction):
    return class_metrics(confusion_matrix(torch.tensor(truth), torch.tensor(prediction), 3), "abc")


def test_an_absent_class_is_undefined():
    expected = {"iou/a": 1 / 2, "iou/b": 2 / 3, "miou": 7 / 12, "accuracy": 0.75}
    assert scores([0, 0, 1, 1], [0, 1, 1, 1]) == pytest.approx(expected)


def test_ignored_labels_do_not_count_and_missing_predictions_do():
    assert scores([0, 0, -1], [0, -1, 2]) == {"iou/a": 0.5, "miou": 0.5, "accuracy": 0.5}
    assert scores([-1], [0]) == {}
