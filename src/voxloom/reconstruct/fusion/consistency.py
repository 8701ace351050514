"""Checking that depth frames agree before they are fused, since a mesh of views that do not still looks like one."""

import itertools
import logging
from collections.abc import Iterable, Iterator

from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame
from voxloom.reconstruct.fusion.depth_samples import DepthSamples

_log = logging.getLogger(__name__)

_SAMPLES_ACROSS = 20
_FEWEST_SHARED = 20
"""Samples, below which two frames say nothing of each other."""
_LEAST_AGREEMENT = 0.4
_MOST_CONTRADICTING = 0.4
"""As a share of the neighbouring pairs."""


def _agree(first: DepthSamples, second: DepthSamples) -> bool | None:
    """None if the two share too little to tell."""
    on_surface, in_free_space = first.compare(second.points) + second.compare(first.points)
    if on_surface + in_free_space < _FEWEST_SHARED:
        return None
    return bool(on_surface > _LEAST_AGREEMENT * (on_surface + 2 * in_free_space))


def _is_outlier(verdicts: tuple[bool | None, bool | None], first: DepthSamples, second: DepthSamples) -> bool:
    """Whether a frame with these verdicts is at odds with two neighbours that agree with each other."""
    return False in verdicts and True not in verdicts and bool(_agree(first, second))


def consistent_frames(frames: Iterable[Frame], name: object) -> Iterator[Frame]:
    """The frames, without any that contradicts its neighbours. If many do, no reading of them is right."""
    stream, left_out = (DepthSamples(frame, _SAMPLES_ACROSS) for frame in frames), []
    # The first frame has no earlier neighbour, so the next two judge it.
    head = list(itertools.islice(stream, 3))
    if len(head) == 3 and _is_outlier((_agree(head[0], head[1]), _agree(head[0], head[2])), *head[1:]):
        left_out.append(head.pop(0).frame.name)

    verdicts: list[bool | None] = []
    previous, current, with_previous = None, head[0], None
    for following in itertools.chain(head[1:], stream):
        with_following = _agree(current, following)
        if previous is not None and _is_outlier((with_previous, with_following), previous, following):
            left_out.append(current.frame.name)
            with_following = True  # The frame before the outlier is the neighbour now, and agrees.
        else:
            previous = current
            yield current.frame
        verdicts.append(with_following)
        current, with_previous = following, with_following

    judged, contradicting = len(verdicts) - verdicts.count(None), verdicts.count(False)
    if contradicting > _MOST_CONTRADICTING * judged:
        raise NoResultError(
            f"The views of {name} contradict each other: {contradicting} of {judged} neighbouring pairs do, so a mesh "
            "would be wrong. Check that poses and images are in the same order, and --intrinsics, --depth-scale, "
            "--axes and --poses. If things moved and the poses are right, add --exact-poses."
        )
    if with_previous is False:
        left_out.append(current.frame.name)
    else:
        yield current.frame
    if left_out:
        _log.warning("Left out %d frames that contradict their neighbours, such as %s.", len(left_out), left_out[0])
