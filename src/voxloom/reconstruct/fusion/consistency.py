"""Checking that depth frames agree before they are fused, since a mesh of views that do not still looks like one."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame
from voxloom.reconstruct.fusion.depth_samples import DepthSamples

_log = logging.getLogger(__name__)

_FEWEST_SHARED = 20
"""Samples, below which two frames say nothing of each other."""
_LEAST_AGREEMENT, _CLEAR_MARGIN = 0.4, 0.2
"""Shares of the samples."""
_MOST_LEFT_OUT = 0.4
"""As a share of the frames that could be judged."""


def check_wide_baselines(frames: Sequence[Frame], name: object) -> None:
    """Compare a few frames from all over a capture. A wrong scale or lens hardly shows between neighbours."""
    pairs = itertools.combinations([DepthSamples(frame) for frame in frames], 2)
    verdicts = list(itertools.starmap(_agree, pairs))
    if (contradicting := verdicts.count(False)) > max(2, verdicts.count(True)):
        raise _contradiction(name, f"{contradicting} of {contradicting + verdicts.count(True)} sampled pairs do")


def consistent_frames(frames: Iterable[Frame], name: object) -> Iterator[Frame]:
    """The frames, less those that contradict the last one kept, as after a jump in tracking. Many give no result."""
    stream = map(DepthSamples, frames)
    head, left_out, confirmed = list(itertools.islice(stream, 3)), [], 0
    # The first frame has none before it, so the next two judge it.
    if len(head) == 3 and _is_outlier(*head):
        left_out.append(head.pop(0).frame.name)
    kept = previous = head[0]
    yield kept.frame
    for current, following in itertools.pairwise(itertools.chain(head[1:], stream, [None])):
        assert current is not None
        agrees = _agree(kept, current)
        # Floors and walls slide along themselves, so a displaced frame may pass, or share nothing with the one kept.
        continues_a_jump = previous is not kept and _fit(previous, current) > _fit(kept, current) + _CLEAR_MARGIN
        lone_outlier = agrees is None and following is not None and _is_outlier(current, following, kept)
        if agrees is False or continues_a_jump or lone_outlier:
            left_out.append(current.frame.name)
        else:
            kept, confirmed = current, confirmed + bool(agrees)
            yield current.frame
        previous = current
    if len(left_out) > max(1, _MOST_LEFT_OUT * (confirmed + len(left_out))):
        raise _contradiction(name, f"{len(left_out)} frames do, the first being {left_out[0]}")
    if left_out:
        _log.warning("Left out %d frames that contradict their neighbours, such as %s.", len(left_out), left_out[0])


def _agree(first: DepthSamples, second: DepthSamples) -> bool | None:
    """None if the two share too little to tell. Free-space violations count twice, since one side's are hidden."""
    shared, on_surface, in_free_space = first.compare(second)
    if on_surface >= max(_FEWEST_SHARED, (_LEAST_AGREEMENT + _CLEAR_MARGIN) * shared):
        return True  # Without the cost of looking the other way.
    _, on_surface, in_free_space = np.add((shared, on_surface, in_free_space), second.compare(first))
    if on_surface + in_free_space < _FEWEST_SHARED:
        return None
    return bool(on_surface > _LEAST_AGREEMENT * (on_surface + 2 * in_free_space))


def _fit(first: DepthSamples, second: DepthSamples) -> float:
    """The share of one frame's samples that lie on the other's surface. All poor fits count alike."""
    shared, on_surface, _ = first.compare(second)
    return max(_LEAST_AGREEMENT, on_surface / max(shared, _FEWEST_SHARED))


def _is_outlier(frame: DepthSamples, first: DepthSamples, second: DepthSamples) -> bool:
    """Whether a frame is at odds with two others that agree with each other."""
    verdicts = _agree(frame, first), _agree(frame, second)
    return False in verdicts and True not in verdicts and bool(_agree(first, second))


def _contradiction(name: object, evidence: str) -> NoResultError:
    return NoResultError(
        f"The views of {name} contradict each other: {evidence}, so a mesh would be wrong. Check that poses and images "
        "are in the same order, and --intrinsics, --depth-scale, --axes and --poses. If things moved and the poses are "
        "right, add --exact-poses."
    )
