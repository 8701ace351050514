"""Colours for classes that have none of their own, the same in every file and page."""

import colorsys

Color = tuple[int, int, int]


def class_color(index: int) -> Color:
    """Hues are a golden angle apart, so that any number of classes can be told from each other."""
    hue, saturation, value = (0.58 + 0.382 * index) % 1, (0.7, 0.5)[index % 2], (0.9, 0.7, 0.8)[index % 3]
    red, green, blue = (round(255 * each) for each in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue


def distinct_colors(count: int) -> tuple[Color, ...]:
    return tuple(map(class_color, range(count)))
