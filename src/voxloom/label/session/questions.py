"""Which region each person is asked about."""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from voxloom.errors import InputError
from voxloom.label.exchange.rounds import Round
from voxloom.label.session.guide import Knowledge
from voxloom.label.session.holds import Holds
from voxloom.label.session.records import Region
from voxloom.label.session.scans import Scans
from voxloom.label.session.workspace import Prepared


class Questions:
    """It leaves out what is answered or skipped, what others hold, and what is out in some `rounds` of files."""

    def __init__(self, scans: Scans, holds: Holds, rounds: Sequence[Round], seed: int) -> None:
        self._scans, self._holds, self._rounds, self._seed = scans, holds, rounds, seed
        self._proposed = Prepared(), np.zeros(0, np.int64)

    def next(self, known: Knowledge, who: str) -> Region | None:
        """The region that a person holds, or a new one. One that is partly labelled comes last."""
        unfinished = known.labelled < known.prepared.sizes
        unfinished[known.skipped] = False
        held = self._regions_by_key(known, [self._holds.of(who) or ""])
        if len(held) and unfinished[held[0]]:
            return described(known, int(held[0]))
        if self._proposed[0] is not known.prepared:
            self._proposed = known.prepared, _proposed_regions(known.prepared, self._rounds)
        unfinished[self._proposed[1]] = unfinished[self._regions_by_key(known, self._holds.of_others(who))] = False
        untouched = np.flatnonzero(unfinished & (known.labelled == 0))
        free = untouched if len(untouched) else np.flatnonzero(unfinished)
        if not len(free):
            self._holds.release(who)
            return None
        rng = np.random.default_rng([self._seed, len(known.dataset.answers or ())])
        region = described(known, known.learner.choose(free, rng))
        self._holds.take(who, region.key)
        return region

    def _regions_by_key(self, known: Knowledge, keys: Iterable[str]) -> np.ndarray:
        regions = [np.zeros(0, np.int64)]
        for key in keys:
            with contextlib.suppress(InputError):  # It is of another pool.
                regions.append(known.prepared.regions_of(*self._scans.parse(key)))
        found = np.concatenate(regions)
        return found[found >= 0]


def described(known: Knowledge, region: int) -> Region:
    part, own = known.prepared.locate(region)
    rows, (labels, confidence) = part.rows[part.ids == own], known.learner.guess(np.array([region]))
    guess, radius = known.dataset.classes.get(int(known.numbers(labels)[0])), float(part.radii[own])
    return Region(
        key=Scans.region_key(part.scan, int(rows[0])),
        scan=part.source.path,
        rows=rows,
        guess=guess,
        confidence=None if guess is None else float(confidence[0]),
        centre=part.centres[own].copy(),
        radius=radius,
        context=max(3 * radius, 8 * float(np.median(part.radii))),
    )


def _proposed_regions(prepared: Prepared, rounds: Sequence[Round]) -> np.ndarray:
    """Those that have gone out to an annotator in files."""
    pieces = [(scan, rows) for each in rounds for scan in prepared.scans if (rows := each.used_rows(scan))]
    regions = np.concatenate([[-1], *(prepared.regions_of(scan, np.concatenate(rows)) for scan, rows in pieces)])
    return regions[regions >= 0]
