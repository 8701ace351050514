"""The LZF decoder.

A stream is a run of tokens, each opening with a control byte. If its top three bits are zero, `control + 1` literal
bytes follow. Otherwise those bits are the length of a back-reference, less two, and 7 means that the next byte adds
to it. The low five bits and the token's last byte are the distance back, less one.
"""

import numpy as np

from voxloom.ops.runtime import kernel


@kernel
def expand(packed: np.ndarray, out: np.ndarray) -> int:
    """Fill uint8 `out` from uint8 `packed`. Returns the bytes written, or -1 if the stream is not valid."""
    # Indices are cast to unsigned, which spares numba its check for negative ones.
    at = done = 0
    while at < len(packed):
        control = np.int64(packed[np.uint64(at)])
        length = control >> 5
        end = at + (control + 2 if length == 0 else 3 if length == 7 else 2)
        if end > len(packed):
            return -1
        if length == 0:
            length = control + 1
            if done + length > len(out):
                return -1
            for index in range(length):
                out[np.uint64(done + index)] = packed[np.uint64(at + 1 + index)]
        else:
            length += 2 + (np.int64(packed[np.uint64(at + 1)]) if length == 7 else 0)
            start = done - ((control & 31) << 8) - np.int64(packed[np.uint64(end - 1)]) - 1
            if start < 0 or done + length > len(out):
                return -1
            for index in range(length):
                out[np.uint64(done + index)] = out[np.uint64(start + index)]
        done += length  # type: ignore[assignment]
        at = end  # type: ignore[assignment]
    return done
