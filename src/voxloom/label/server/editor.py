"""The editor's calls: each takes a request from a tab, and works the session."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.label.server import requests
from voxloom.label.server.regions import describe_region, region_node
from voxloom.label.server.scans import Scans
from voxloom.label.server.selection import rows_under
from voxloom.label.server.writing import Writer
from voxloom.label.session.records import Action, Region
from voxloom.label.session.session import Session
from voxloom.viewer.app import PointRequest
from voxloom.viewer.colors import class_colors
from voxloom.viewer.layer import Layer, Part, packed

Reply = dict[str, Any]
_OWN_ATTRIBUTES = ("label", "prediction", "confidence", "selected")


@dataclass(frozen=True)
class _Selection:
    scan: int
    rows: np.ndarray
    """Sorted."""


_NOTHING = _Selection(-1, np.empty(0, np.int64))


class Editor:
    def __init__(self, session: Session, scans: Scans, *, overwrite: bool = False) -> None:
        self._session, self._scans = session, scans
        self._writer = Writer(session, overwrite)
        self._selections: dict[str, _Selection] = {}

    def calls(self) -> dict[str, Callable[..., Any]]:
        looking = (self.pool, self.scene, self.nodes, self.point, self.status)
        asking = (self.question, self.answer, self.skip, self.undo, self.redo, self.leave)
        others = (self.select, self.deselect, self.label, self.name_class, self.train, self.stop_training, self.write)
        return {call.__name__: call for call in (*looking, *asking, *others)}

    def pool(self, request: requests.FromTab) -> Reply:
        return {"scans": self._scans.names, "dataset": self._session.into.absolute().name}

    def scene(self, request: requests.Scan) -> Reply:
        return self._scans.scene(request.scan).describe()

    def nodes(self, request: requests.Nodes) -> bytes:
        return packed([self._node(node, request.who) for node in request.nodes])

    def point(self, request: PointRequest) -> Reply:
        about = self._scans.layer(request.layer).describe_point(request.number, request.place)
        scan, rows, names = self._scans.paths[request.layer], np.array([about["row"]]), self._session.classes
        (guess,), (confidence,) = self._session.predictions(scan, rows)
        ours = [("Label", names.get(int(self._session.labels(scan, rows)[0]), "none"))]
        if guess in names:
            ours.append(("Guess", names[guess] + (f", {confidence:.0%}" if np.isfinite(confidence) else "")))
        return about | {"fields": [*ours, *about["fields"]]}

    def status(self, request: requests.FromTab) -> Reply:
        progress, classes = self._session.progress(request.who), self._session.classes
        listed = [
            {
                "number": number,
                "name": name,
                "color": color,
                "points": int(progress.points.get(number, 0)),
                "clicks": int(progress.clicks.get(number, 0)),
            }
            for (number, name), color in zip(classes.items(), class_colors(classes.values()), strict=True)
        ]
        return {
            "version": progress.version,
            "guesses": progress.guesses,
            "classes": listed,
            "answers": progress.answers,
            "skips": progress.skips,
            "canUndo": progress.can_undo,
            "canRedo": progress.can_redo,
            "agreement": progress.agreement,
            "prepared": progress.prepared,
            "problem": progress.problem,
            "training": self._training(),
            "writing": self._writer.status,
        }

    def question(self, request: requests.FromTab) -> Reply | None:
        region = self._session.next(request.who)
        if region is None:
            return None
        numbers = {name: number for number, name in self._session.classes.items()}
        about = describe_region(self._scans.layer(self._scans.numbers[region.scan]), region)
        return about | {"guess": numbers.get(region.guess or ""), "confidence": region.confidence}

    def answer(self, request: requests.Answer) -> None:
        self._session.answer(self._session.region(request.region), request.number, request.who)

    def skip(self, request: requests.Skip) -> None:
        self._session.skip(self._session.region(request.region), request.who)

    def undo(self, request: requests.FromTab) -> Reply | None:
        return _describe_action(self._session.undo(request.who))

    def redo(self, request: requests.FromTab) -> Reply | None:
        return _describe_action(self._session.redo(request.who))

    def leave(self, request: requests.FromTab) -> None:
        self.deselect(request)
        self._session.release(request.who)

    def select(self, request: requests.Stroke) -> Reply:
        layer = self._scans.layer(request.scan)
        rows = rows_under(layer, request.shape, request.slabs)
        inside = np.isin(rows, self._region_of(layer, request.region).rows if request.region else [])
        if request.keeps_to_region and request.mode != "remove" and inside.any():
            rows = rows[inside]
        elif request.hidden:
            rows = rows[inside | ~np.isin(self._classes(layer, rows, request.hidden_by), request.hidden)]
        earlier = self._selected(request.who, request.scan)
        if request.mode == "add":
            rows = np.union1d(earlier, rows)
        elif request.mode == "remove":
            rows = np.setdiff1d(earlier, rows, assume_unique=True)
        self._selections[request.who] = _Selection(request.scan, rows)
        return {"points": len(rows)}

    def deselect(self, request: requests.FromTab) -> None:
        self._selections.pop(request.who, None)

    def label(self, request: requests.Label) -> None:
        selection = self._selections.get(request.who, _NOTHING)
        if not len(selection.rows) or len(selection.rows) != request.points:
            raise InputError("The server does not have the selection that the page shows. Draw it again.")
        scan = self._scans.paths[selection.scan]
        self._session.label(scan, selection.rows, request.number, request.who, seen=request.seen)
        self.deselect(request)

    def name_class(self, request: requests.ClassName) -> None:
        if request.number is None:
            self._session.add_class(request.name)
        else:
            self._session.rename_class(request.number, request.name)

    def train(self, request: requests.Train) -> None:
        self._session.train(steps=request.steps)

    def stop_training(self, request: requests.FromTab) -> None:
        self._session.stop_training()

    def write(self, request: requests.FromTab) -> None:
        self._writer.start()

    def _training(self) -> Reply | None:
        run = self._session.training()
        if run is None:
            return None
        return {
            "state": run.state,
            "done": run.step,
            "total": run.steps,
            "folder": str(run.run),
            "message": run.message,
        }

    def _node(self, node: requests.Node, who: str) -> Part:
        scene, layer = self._scans.scene(node.layer), self._scans.layer(node.layer)
        theirs = [name for name in node.attributes if name not in _OWN_ATTRIBUTES]
        if node.region is None:
            about, records = layer.node(node.number)
        else:
            about, records = region_node(layer, self._region_of(layer, node.region))
        about, arrays = scene.part(about, records, theirs)
        rows = records["row"].astype(np.int64)
        ours = {name: self._values(layer, rows, name, who) for name in node.attributes if name in _OWN_ATTRIBUTES}
        return about, {**arrays, **{name: values.astype("<f4") for name, values in ours.items()}}

    def _region_of(self, layer: Layer, key: str) -> Region:
        region = self._session.region(key)
        if region.scan != self._scans.paths[layer.number]:
            raise InputError(f"That region is not in {layer.name}. Reload the page.")
        return region

    def _values(self, layer: Layer, rows: np.ndarray, attribute: str, who: str) -> np.ndarray:
        """Classes are given by their place in the list of classes."""
        if attribute == "selected":
            selected = self._selected(who, layer.number)
            return np.searchsorted(selected, rows, "right") - np.searchsorted(selected, rows)
        if attribute == "confidence":
            return self._session.predictions(self._scans.paths[layer.number], rows)[1]
        numbers = self._classes(layer, rows, attribute)
        return np.where(numbers >= 0, np.searchsorted(list(self._session.classes), numbers), -1)

    def _classes(self, layer: Layer, rows: np.ndarray, attribute: str) -> np.ndarray:
        """The labels; or what would be written, which is the predictions where there is no label."""
        scan = self._scans.paths[layer.number]
        labels = self._session.labels(scan, rows)
        if attribute == "label":
            return labels
        return np.where(labels >= 0, labels, self._session.predictions(scan, rows)[0])

    def _selected(self, who: str, scan: int) -> np.ndarray:
        selection = self._selections.get(who, _NOTHING)
        return selection.rows if selection.scan == scan else _NOTHING.rows


def _describe_action(action: Action | None) -> Reply | None:
    if action is None:
        return None
    return {"kind": action.kind, "points": len(action.rows), "number": action.number}
