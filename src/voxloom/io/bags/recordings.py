"""One file of a bag: its topics, and the messages of one of them from any point on."""

import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from rosbags import rosbag1, rosbag2

from voxloom.io.bags.recovery import Topic, Walker

Stream = Iterator[tuple[int, bytes]]
"""Messages, each after the nanosecond of its recording."""


class IndexedRecording:
    """A whole file, or a folder with its `metadata.yaml`, as rosbags reads it: in the order of the times."""

    damage = ""

    def __init__(self, path: Path) -> None:
        cdr = not path.name.lower().endswith((".bag", ".bag.active"))
        self.path, self._reader = path, rosbag2.Reader(path) if cdr else rosbag1.Reader(path)
        self._reader.open()
        self._stream = ExitStack()
        # A database does not close while it is being read.
        weakref.finalize(self, _close, self._stream, self._reader)
        self.counts, self._connections = Counter[Topic](), defaultdict[Topic, list](list)
        for connection in self._reader.connections:
            topic = Topic(connection.topic, connection.msgtype, cdr)
            self.counts[topic] += connection.msgcount
            self._connections[topic].append(connection)
        self._times = list[int]()

    def messages(self, topic: Topic, first: int = 0) -> Stream:
        """This ends any earlier stream, and can begin only at a message that one of the same topic has passed."""
        start = self._times[first] if first else None
        at = self._times.index(start) if start is not None else 0  # Several messages may share a time.
        self._stream.close()
        found = self._stream.enter_context(closing(self._reader.messages(self._connections[topic], start)))
        for index, (_, time, data) in enumerate(found, at):
            if index == len(self._times):
                self._times.append(time)
            if index >= first:
                yield time, data


class WalkedRecording:
    """What can be read of any file, in the order of writing."""

    def __init__(self, path: Path) -> None:
        self.path, self._walker = path, Walker(path)
        self._places = defaultdict[Topic, list[int]](list)
        for message in self._walker.walk():
            self._places[message.topic].append(message.place)
        self.damage = self._walker.damage
        self.counts = Counter({topic: len(places) for topic, places in self._places.items()})

    def messages(self, topic: Topic, first: int = 0) -> Stream:
        places = self._places[topic]
        at = places.index(places[first])
        found = ((each.time, each.data) for each in self._walker.walk(places[first]) if each.topic == topic)
        return itertools.islice(found, first - at, len(places) - at)


Recording = IndexedRecording | WalkedRecording


def _close(stream: ExitStack, reader: rosbag1.Reader | rosbag2.Reader) -> None:
    stream.close()
    reader.close()
