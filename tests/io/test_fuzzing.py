"""Every input ends in a result or an InputError. `scripts/fuzz` looks further, with the same examples."""

import contextlib
import random
import re

import pytest

from tests.io.fuzzing import targets
from voxloom import InputError

TARGETS = targets()
PIECES = [
    b"",
    b"\n",
    b" ",
    b"-1",
    b"0",
    b"9" * 30,
    b"1e999",
    b"nan",
    b"\0",
    b"\xff\xff\xff\x7f",
    b'"',
    b",",
    b"/",
    b"(",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_examples_with_a_word_changed(tmp_path, name):
    target, rng, read = TARGETS[name], random.Random(0), 0
    for _ in range(60):
        words = re.findall(rb"[\w.]+|.", rng.choice(target.examples), re.DOTALL)
        words[rng.randrange(len(words))] = rng.choice(rng.choice([PIECES, words]))
        (tmp_path / target.file).write_bytes(b"".join(words))
        with contextlib.suppress(InputError):
            target.read(tmp_path / target.file)
            read += 1
    assert 0 < read < 60
