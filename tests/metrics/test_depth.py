import math

import pytest
import torch

from voxloom.metrics.depth import depth_metrics


def test_known_errors():
    predicted, truth = torch.tensor([[3.0, 4.0, 0.0, 1.0, 1.0]]), torch.tensor([[2.0, 4.0, 2.0, 0.0, 10.0]])
    expected = {"abs_rel": 0.25, "abs_diff": 0.5, "sq_rel": 0.25, "rmse": 0.5**0.5, "coverage": 0.8}
    expected |= {"rmse_log": math.log(1.5) * 0.5**0.5, "delta_1": 0.5, "delta_2": 1, "delta_3": 1}
    assert depth_metrics(predicted, truth) == pytest.approx(expected)


def test_no_prediction_has_no_errors_to_its_credit():
    assert depth_metrics(torch.zeros(2, 2), torch.ones(2, 2)) == {"coverage": 0}
