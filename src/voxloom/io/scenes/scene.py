"""A capture whose frames are decoded one at a time."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.errors import InputError
from voxloom.geometry.camera import Camera, up_direction
from voxloom.geometry.frame import Frame
from voxloom.io.images import read_image, read_label_image
from voxloom.io.scenes.conventions import Conventions, Probe, check_conventions
from voxloom.io.scenes.frame_files import color_size, depth_size, read_color, read_depth
from voxloom.io.scenes.lens import Lens, undistort
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.scenes.settings import SceneSettings

_log = logging.getLogger(__name__)

_PROBED_PLACES = 6
_NEAREST_TYPICAL_DEPTH = 0.2
"""In metres. Floats that a stated scale would bring nearer than this are in metres already."""
_UNLABELLED = (255, 65535)


class Scene(Sequence[Frame]):
    """The usable frames of a folder, in order. A slice is a scene too."""

    def __init__(self, path: Path, listing: Listing, settings: SceneSettings, skipped: Mapping[str, int]) -> None:
        self.path, self.listing, self.settings = path, listing, settings
        self.entries = listing.entries
        self.skipped = skipped
        """How many frames were left out, for each reason."""
        self.has_color, self.has_depth = any(entry.color for entry in self.entries), self.entries[0].depth is not None
        self.has_labels = any(entry.labels for entry in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Frame]:
        return (self.frame(index) for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> "Scene": ...
    def __getitem__(self, index: int | slice) -> "Frame | Scene":
        if not isinstance(index, slice):
            return self.frame(index)
        return self.select(range(len(self))[index])

    def select(self, indices: Iterable[int]) -> "Scene":
        """Some of the frames."""
        part = self.read_as(self.conventions)
        part.entries = [self.entries[index] for index in indices]
        return part

    def read_as(self, conventions: Conventions) -> "Scene":
        """The same files under other conventions."""
        scene = Scene(self.path, self.listing, self.settings, self.skipped)
        vars(scene).update(entries=self.entries, conventions=conventions)
        return scene

    def with_color(self) -> "Scene":
        """The frames that have a colour image, if any has. Fusion does without one, but stereo and Atlas cannot."""
        if not self.has_color or all(entry.color for entry in self.entries):
            return self
        return self.select(index for index, entry in enumerate(self.entries) if entry.color)

    def without_labels(self) -> "Scene":
        entries = [replace(entry, labels=None) for entry in self.entries]
        return Scene(self.path, replace(self.listing, entries=entries), self.settings, self.skipped)

    def frame(self, index: int, *, depth: bool = True) -> Frame:
        """One frame, without the cost of its depth if that is not wanted."""
        entry, camera = self.entries[index], self.camera(index)
        assert entry.lens is not None
        lens = entry.lens.at((camera.width, camera.height))
        color = labels = metres = depth_camera = None
        if entry.color:
            color = undistort(torch.from_numpy(read_color(entry)), lens)
        if entry.labels:
            labels = undistort(_read_labels(entry.labels, camera), lens, outside=-1)
        if entry.mask:
            ignored = undistort(_resized(_read_mask(entry.mask), camera.width, camera.height), lens, outside=1) == 0
            labels = None if labels is None else labels.masked_fill(ignored, -1)
            if color is not None and not entry.depth:  # Stereo finds nothing to match where all is one colour.
                color = color.masked_fill(ignored[..., None], 0)
        if entry.depth and depth:
            probe = _probe(entry)
            metres = torch.from_numpy(probe.depth.astype(np.float32)) / self.conventions.depth_scale
            if self.conventions.depth_along == "ray":
                rays = Camera(probe.intrinsics, np.eye(4), metres.shape[1], metres.shape[0]).rays()
                metres /= rays.norm(dim=-1).float()
            pose = self.conventions.world_from_camera(probe.pose)
            depth_camera = Camera(probe.intrinsics, pose, metres.shape[1], metres.shape[0])
        return Frame(camera, color, metres, labels, depth_camera, entry.name)

    def camera(self, index: int) -> Camera:
        """A frame's camera, without decoding its images."""
        entry = self.entries[index]
        image = entry.color or entry.depth
        assert image is not None and entry.lens is not None and entry.pose is not None
        size = color_size(entry) if entry.color else depth_size(entry)
        stated = entry.lens.size or size
        turned = (size[0] > size[1]) != (stated[0] > stated[1])
        if turned and abs(np.log(size[0] / size[1] * stated[1] / stated[0])) > 0.4:
            raise InputError(
                f"{image} is {size[0]}x{size[1]}, but its intrinsics are for {stated[0]}x{stated[1]}. "
                "Rotate the image to match, or give --intrinsics."
            )
        return Camera(entry.lens.at(size).matrix, self.conventions.world_from_camera(entry.pose), *size)

    @property
    def poses(self) -> Tensor:
        """(N, 4, 4) `world_from_camera` of every frame."""
        poses = [self.conventions.world_from_camera(entry.pose) for entry in self.entries if entry.pose is not None]
        return torch.from_numpy(np.stack(poses))

    @property
    def up(self) -> Tensor:
        """(3,) the world's up direction: as the settings or the layout state it, or from how the camera was held."""
        stated = self.settings.up or self.listing.up
        if stated is None:
            return up_direction(self.poses)
        return torch.eye(3, dtype=torch.float64)["xyz".index(stated[-1])] * (-1 if stated[0] == "-" else 1)

    @cached_property
    def conventions(self) -> Conventions:
        """What the settings and the layout say, checked against a few depth images on first use."""
        probes = []
        settings = self.settings
        count = len(self) if self.has_depth else 0
        places = np.linspace(0, count - 1, _PROBED_PLACES).astype(int)
        for index in np.unique([places, (places + 1 + count // 40) % count]) if count else ():
            with contextlib.suppress(InputError):  # A damaged image is reported when its frame is read.
                probes.append(_probe(self.entries[index]))
        scale = settings.depth_scale or self._usual_scale(probes)
        assumed = Conventions(scale, settings.axes or self.listing.axes, settings.poses or "camera-to-world")
        assumed = replace(assumed, depth_along=settings.depth_along or "z")
        return check_conventions(probes, assumed, settings, str(self.path))

    def _usual_scale(self, probes: list[Probe]) -> float:
        depth = next((probe.depth[probe.depth > 0] for probe in probes if probe.depth.any()), None)
        if depth is None or depth.dtype.kind != "f":
            return self.listing.depth_scale or 1000.0
        if self.listing.depth_scale and np.median(depth) / self.listing.depth_scale > _NEAREST_TYPICAL_DEPTH:
            return self.listing.depth_scale
        if np.median(depth) < 200:
            return 1.0
        scale = self.listing.depth_scale or 1000.0
        _log.warning("The depths of %s are too large for metres, and are read as %g to a metre.", self.path, scale)
        return scale


def _probe(entry: Entry) -> Probe:
    lens: Lens | None = entry.depth_lens or entry.lens
    pose = entry.pose if entry.depth_pose is None else entry.depth_pose
    assert entry.depth is not None and lens is not None and pose is not None
    depth = read_depth(entry)
    lens = lens.at((depth.shape[1], depth.shape[0]))
    if entry.mask:
        depth[_resized(_read_mask(entry.mask), depth.shape[1], depth.shape[0]).numpy() == 0] = 0
    if not lens.is_pinhole:
        depth = undistort(torch.from_numpy(depth.astype(np.float32)), lens, outside=0).numpy().astype(depth.dtype)
    return Probe(depth, lens.matrix, pose)


def _read_labels(path: Path, camera: Camera) -> Tensor:
    """255 marks no label, unless the image has 16 bits and uses larger values."""
    labels = torch.from_numpy(read_label_image(path))
    labels[labels == _UNLABELLED[1]] = -1
    if labels.max() > torch.iinfo(torch.int16).max:
        raise InputError(f"{path} holds the label {int(labels.max())}. Number the classes below 32768.")
    if labels.max() == _UNLABELLED[0]:
        labels[labels == _UNLABELLED[0]] = -1
    return _resized(labels, camera.width, camera.height)


def _read_mask(path: Path) -> Tensor:
    """(H, W) whether each pixel is to be used. JPEG's blacks are not quite black."""
    darkest = 127 if path.suffix.lower() in (".jpg", ".jpeg") else 0
    return torch.from_numpy(read_image(path, upright=False).max(axis=-1) > darkest)


def _resized(image: Tensor, width: int, height: int) -> Tensor:
    """(height, width) int16, from the nearest pixels."""
    return functional.interpolate(image[None, None].float(), (height, width), mode="nearest-exact")[0, 0].short()
