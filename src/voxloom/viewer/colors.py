"""Colours for classes that people with any of the three kinds of colour blindness can tell apart, on a dark ground."""

import re
from collections.abc import Iterable

from voxloom.io.palette import Color, class_color

SAND, GREEN, RED, BLUE = (226, 190, 130), (20, 150, 95), (220, 80, 30), (40, 120, 230)
CYAN, LIME, PURPLE, PALE = (0, 210, 255), (165, 240, 75), (135, 75, 150), (195, 195, 180)
BROWN, LILAC, MOSS, ORANGE = (150, 75, 45), (180, 135, 195), (75, 90, 75), (240, 135, 0)
GREY = (128, 132, 140)
PALETTE = (CYAN, LIME, RED, BLUE, SAND, PURPLE, GREEN, LILAC, ORANGE, BROWN, PALE, MOSS)
"""Each was chosen for its distance in CIELAB from the others, and from the grey of unlabelled points, under the
simulations of Machado, Oliveira and Fernandes (2009)."""

_USUAL = (
    (r"(low|medium) vegetation|grass|shrub|bush", (LIME, MOSS)),
    (r"vegetation|tree|forest", (GREEN, LIME)),
    (r"ground|terrain|floor", (SAND,)),
    (r"building|roof|house", (RED,)),
    (r"water", (BLUE,)),
    (r"road", (PURPLE,)),
    (r"unclassified|other", (PALE,)),
    (r"never classified", (GREY,)),
)


def class_colors(names: Iterable[str]) -> list[Color]:
    """Common classes get the colours that one expects, and the others what is left."""
    usual: list[Color | None] = []
    for name in names:
        words = name.lower().replace("_", " ")
        options = next((colors for pattern, colors in _USUAL if re.fullmatch(rf"(high )?({pattern})s?", words)), ())
        usual.append(next((color for color in options if color not in usual), None))
    # Those of common classes go last, so that adding such a class seldom changes another's colour.
    reserved = {colors[0] for _, colors in _USUAL}
    left = (color for color in sorted(PALETTE, key=reserved.__contains__) if color not in usual)
    return [color or next(left, class_color(place)) for place, color in enumerate(usual)]
