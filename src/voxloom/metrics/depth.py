"""The usual scores of a predicted depth image (Eigen et al., 2014)."""

from torch import Tensor


def depth_metrics(predicted: Tensor, truth: Tensor, max_depth: float = 10.0) -> dict[str, float]:
    """Errors over the pixels where both (H, W) images have a depth, and `coverage`: the share with a prediction.

    True depths from `max_depth` on are left out. If no pixel has both, `coverage` is all that there is.
    """
    coverage = {"coverage": float((predicted > 0).double().mean())}
    both = (predicted > 0) & (truth > 0) & (truth < max_depth)
    if not both.any():
        return coverage
    p, t = predicted[both].double(), truth[both].double()
    ratio = (p / t).maximum(t / p)
    errors = {
        "abs_rel": ((p - t).abs() / t).mean(),
        "abs_diff": (p - t).abs().mean(),
        "sq_rel": ((p - t).square() / t).mean(),
        "rmse": (p - t).square().mean().sqrt(),
        "rmse_log": ratio.log().square().mean().sqrt(),
        **{f"delta_{power}": (ratio < 1.25**power).double().mean() for power in (1, 2, 3)},
    }
    return {name: float(value) for name, value in errors.items()} | coverage
