"""Sizes that people would choose."""

import math


def round_size(size: float, *, up: bool = False) -> float:
    """The nearest of 1, 2 and 5 times a power of ten, or the next one up."""
    options = [float(f"{digit}e{math.floor(math.log10(size))}") for digit in (1, 2, 5, 10)]
    return min((each for each in options if each >= size or not up), key=lambda each: abs(math.log(each / size)))
