"""LZF in plain Python."""

import numpy as np


def expand(packed: np.ndarray, out: np.ndarray) -> int:
    """Fill uint8 `out` from uint8 `packed`. Returns the bytes written, or -1 if the stream is not valid."""
    source, done, at = packed.tobytes(), bytearray(), 0
    while at < len(source) and len(done) <= len(out):
        control = source[at]
        length = control >> 5
        end = at + (control + 2 if length == 0 else 3 if length == 7 else 2)
        if end > len(source):
            return -1
        if length == 0:
            done += source[at + 1 : end]
        else:
            length += 2 + (source[at + 1] if length == 7 else 0)
            start = len(done) - ((control & 31) << 8) - source[end - 1] - 1
            if start < 0:
                return -1
            pattern = done[start : start + length]  # A match that overlaps its own output repeats.
            done += (pattern * (length // len(pattern) + 1))[:length]
        at = end
    if len(done) > len(out):
        return -1
    out[: len(done)] = np.frombuffer(done, np.uint8)
    return len(done)
