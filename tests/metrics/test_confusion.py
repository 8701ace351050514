import numpy as np
import pytest
import torch

from voxloom.metrics.confusion import class_metrics, confusion_matrix


def scores(truth, prediction):
    return class_metrics(confusion_matrix(torch.tensor(truth), torch.tensor(prediction), 3), "abc")


def test_an_absent_class_is_undefined():
    expected = {"iou/a": 1 / 2, "iou/b": 2 / 3, "miou": 7 / 12, "accuracy": 0.75}
    assert scores([0, 0, 1, 1], [0, 1, 1, 1]) == pytest.approx(expected)


def test_arrays_of_any_width_count_as_tensors_do():
    truth, prediction = np.array([0, 19, 19, 7], np.uint8), np.array([0, 19, -1, 19], np.int8)
    confusion = confusion_matrix(truth, prediction, 20)
    assert torch.equal(confusion, confusion_matrix(torch.from_numpy(truth).long(), torch.from_numpy(prediction), 20))
    assert confusion.nonzero().tolist() == [[0, 0], [7, 19], [19, 19], [19, 20]]
    assert class_metrics(confusion.numpy(), "abcdefghijklmnopqrst")["iou/t"] == pytest.approx(1 / 3)


def test_ignored_labels_do_not_count_and_missing_predictions_do():
    assert scores([0, 0, -1], [0, -1, 2]) == {"iou/a": 0.5, "miou": 0.5, "accuracy": 0.5}
    assert scores([-1], [0]) == {}
