"""What the editor's page may ask. Anything else is refused before it reaches the session."""

from typing import Annotated, Literal

import msgspec

from voxloom.label.server.selection import Brush, Lasso, Slab
from voxloom.viewer.app import MOST_NODES, NodeRequest

Key = Annotated[str, msgspec.Meta(max_length=200)]
Whole = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]


class FromTab(msgspec.Struct):
    who: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]


class Scan(FromTab):
    scan: int


class Node(NodeRequest):
    region: Key | None = None
    """A region's points are asked for like a node's."""


class Nodes(FromTab):
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MOST_NODES)]


class Skip(FromTab):
    region: Key


class Answer(FromTab):
    region: Key
    number: Whole


class Stroke(FromTab):
    scan: int
    shape: Lasso | Brush
    slabs: Annotated[list[Slab], msgspec.Meta(max_length=8)]
    mode: Literal["replace", "add", "remove"]
    region: Key | None
    """The one that is shown, whatever classes are hidden."""
    keeps_to_region: bool
    """Whether a stroke that touches it takes nothing outside it."""
    hidden_by: Literal["label", "prediction"]
    hidden: list[Whole]
    """The numbers of the classes that are not shown, with -1 for points without one."""


class Label(FromTab):
    number: Whole | None
    points: int
    """How many the page says are selected."""
    seen: int


class ClassName(FromTab):
    name: Annotated[str, msgspec.Meta(max_length=200)]
    number: Whole | None = None
    """That of the class to rename."""


class Train(FromTab):
    steps: Annotated[int, msgspec.Meta(ge=1, le=10_000_000)]
