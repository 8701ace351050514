import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.lzf import decompress

TOKENS = st.sampled_from([b"\2abc", b"\0z", b"\x20\1", b"\xe0\5\0", b"\x40\xff", b"\xe0"]) | st.binary(max_size=2)


def plainly_decoded(stream):
    """LZF one byte at a time, or None if the stream is cut short or refers to before its start."""
    source, out = list(stream), bytearray()
    try:
        while source:
            control = source.pop(0)
            if control < 32:
                out.extend([source.pop(0) for _ in range(control + 1)])
                continue
            length = 2 + (control >> 5) + (source.pop(0) if control >> 5 == 7 else 0)
            distance = 1 + ((control & 31) << 8) + source.pop(0)
            for _ in range(length):
                out.append(out[-distance])
    except IndexError:
        return None
    return bytes(out)


@given(st.lists(TOKENS))
def test_a_stream_gives_what_the_plain_decoder_does_and_only_at_its_own_size(tokens):
    stream = b"".join([b"\2abc", *tokens])
    packed, expected = np.frombuffer(bytearray(stream), np.uint8), plainly_decoded(stream)
    sizes = range(300 if expected is None else len(expected) + 2)
    decoded = [out.tobytes() for size in sizes if (out := decompress(packed, size)) is not None]
    assert decoded == ([] if expected is None else [expected])


def test_decompressing_does_not_import_torch():
    program = """
import sys, numpy
from voxloom.ops.lzf import decompress
assert decompress(numpy.array([0, 7, 32, 0], numpy.uint8), 4).tolist() == [7] * 4
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
