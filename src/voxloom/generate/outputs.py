"""`voxloom generate`: choosing the people to draw, and writing their pictures, animations and geometry."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from voxloom.config import require
from voxloom.datasets.class_list import CLASSES_FILE
from voxloom.datasets.people.dataset import photo_planes, read_person, read_planes
from voxloom.datasets.people.files import Pair
from voxloom.generate import animations
from voxloom.generate.features import pretrained_resnet
from voxloom.generate.inversion import invert_layout, invert_texture
from voxloom.generate.layout.framing import DISTANCE
from voxloom.generate.layout.network import to_labels
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.layout.surface import depth_maps, figure_mesh, normal_maps
from voxloom.generate.model import LayoutModel, TextureModel
from voxloom.generate.pictures import color_labels, to_pixels
from voxloom.io.files import write_atomically
from voxloom.io.images import read_image, write_gif, write_image
from voxloom.io.meshes import write_mesh
from voxloom.io.outputs import Outputs
from voxloom.progress import track

_OUTPUT = re.compile(r"classes\.txt|[0-9]{4,}\.((\w+\.)?png|ply|depth\.npy|\w+(\.labels)?\.gif)")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to draw. The manual's page on generation describes each flag."""

    count: int = 8
    seed: int = 0
    hold: Sequence[str] = ()
    turntable: bool = False
    sweep: Sequence[str] = ()
    span: Sequence[float] | None = None
    morph: Sequence[str] = ()
    frames: int | None = None
    depth: bool = False
    normals: bool = False
    mesh: bool = False
    reference: Path | None = None
    reference_labels: Path | None = None
    edit: Path | None = None
    edit_labels: Path | None = None
    edit_steps: int = 300
    backbone_weights: str = "hub"

    def __post_init__(self) -> None:
        require(self.count >= 1, f"--count must be at least 1, not {self.count}.")
        require(self.seed >= 0, f"--seed cannot be negative, and is {self.seed}.")
        require(self.frames is None or self.frames >= 2, "--frames must be at least 2.")
        require(self.edit_steps >= 1, "--edit-steps must be at least 1.")
        require(self.span is None or len(self.sweep) == 1, "--span goes with exactly one --sweep.")
        reach = 89 if "elevation" in self.sweep else 2
        require(all(abs(end) <= reach for end in self.span or ()), f"--span must lie between -{reach} and {reach}.")
        require(self.reference is not None or self.reference_labels is None, "--reference-labels needs --reference.")
        require(self.edit is None or self.edit_labels is not None, "--edit needs its label map, as --edit-labels MAP.")


def generate(
    layout: LayoutModel, texture: TextureModel | None, out: Path, request: Request, palette: Sequence[str] = ()
) -> int:
    """Write what was asked for under `out`, and return the number of files. `palette` decodes colour-coded maps."""
    painting = {"--reference": request.reference, "--edit": request.edit, "--morph texture": "texture" in request.morph}
    for flag, given in painting.items():
        require(texture is not None or not given, f"{flag} needs a texture model. Add --texture MODEL.")
    figures, codes = _choose(layout, texture, request, palette)
    written = [out / CLASSES_FILE]
    for index in track(range(request.count), "Drawing"):
        pair = figures[[index, request.count + index]], None if codes is None else codes[[index, request.count + index]]
        written += _Sample(layout, texture, out / f"{index:04d}", *pair).write(request)
    write_atomically(out / CLASSES_FILE, "".join(f"{name}\n" for name in layout.parts.names))
    return len(written)


def people_outputs(out: Path, request: Request, model: Path, *, overwrite: bool) -> Outputs:
    """The claim on a folder of people. Datasets name their files just so, so they are looked for before any work."""
    inputs = [model, *filter(None, (request.reference, request.reference_labels, request.edit, request.edit_labels))]
    outputs = Outputs("generate", [out / CLASSES_FILE], inputs, overwrite=overwrite, others=_OUTPUT.pattern)
    numbers = {f"{index:04d}" for index in range(request.count)}
    outputs.check(*(path for path in outputs.existing_others() if path.name.partition(".")[0] in numbers))
    return outputs


def _choose(
    layout: LayoutModel, texture: TextureModel | None, request: Request, palette: Sequence[str]
) -> tuple[Figures, Tensor | None]:
    """Twice `count` figures and texture codes: the samples, and then what each morphs into."""
    count, seed = request.count, request.seed
    reference = None if texture is None else _reference_code(texture, request, palette)
    figures, codes = layout.draw(count, seed=seed), None if texture is None else texture.draw(count, seed=seed)
    if request.edit_labels is not None:
        person = read_person(Pair(request.edit, request.edit_labels), palette)
        require(bool(person.values().any()), f"{request.edit_labels} is all background. Give the map of a person.")
        fitted = invert_layout(layout, read_planes(person, layout.parts, layout.frame), request.edit_steps)
        figures = Figures.join([fitted, figures[1:]])
        if texture is not None and codes is not None and person.photo is not None:
            planes, photo = (
                read_planes(person, texture.parts, texture.frame),
                photo_planes(person.photo(), texture.frame),
            )
            backbone = pretrained_resnet(request.backbone_weights, stages=2, purpose="the perceptual loss")
            codes[:1] = invert_texture(texture, planes, photo, request.edit_steps, backbone)
    first = figures[[0] * count]
    figures = replace(figures, **{name: getattr(first, name) for name in request.hold if name != "texture"})
    # Morphs end on people of another seed, who differ from the samples even where a factor is held.
    figures = Figures.join([figures, layout.draw(count, seed=seed + 1)])
    if texture is None or codes is None:
        return figures, None
    if reference is not None or "texture" in request.hold:
        codes = (codes[:1] if reference is None else reference).expand(count, -1)
    return figures, torch.cat([codes, texture.draw(count, seed=seed + 1)])


def _reference_code(texture: TextureModel, request: Request, palette: Sequence[str]) -> Tensor | None:
    if request.reference is None:
        return None
    photo = photo_planes(read_image(request.reference), texture.frame)
    if request.reference_labels is None:
        return texture.encode(photo[None])
    person = read_person(Pair(request.reference, request.reference_labels), palette)
    require(bool(person.values().any()), f"{request.reference_labels} is all background. Give the map of a person.")
    return texture.encode(photo[None], read_planes(person, texture.parts, texture.frame)[None])


@dataclass(frozen=True)
class _Sample:
    layout: LayoutModel
    texture: TextureModel | None
    stem: Path
    figures: Figures
    """The sample, and the one that it morphs into."""
    codes: Tensor | None

    written: list[Path] = field(default_factory=list)

    def write(self, request: Request) -> list[Path]:
        figure = self.figures[:1]
        mesh = figure_mesh(self.layout, figure) if request.mesh else None  # First, since it alone may have no answer.
        planes = self.layout.planes(figure)
        _write_labels(self._path("labels.png"), to_labels(planes)[0], self.layout.parts.palette)
        if self.texture is not None and self.codes is not None:
            write_image(self._path("png"), to_pixels(self.texture.paint(planes, self.codes[:1]))[0])
        if mesh is not None:
            write_mesh(self._path("ply"), mesh)
        if request.depth or request.normals:
            self._write_geometry(depth_maps(self.layout, figure), request)
        for animation in self._animations(request):
            self._write_animation(*animation)
        return self.written

    def _path(self, ending: str) -> Path:
        """Where a file is about to be written."""
        self.written.append(self.stem.with_name(f"{self.stem.name}.{ending}"))
        return self.written[-1]

    def _write_geometry(self, depth: Tensor, request: Request) -> None:
        framing, seen = self.layout.network.framing, depth[:, None] > 0
        if request.depth:
            content = io.BytesIO()
            np.save(content, depth[0].numpy())
            write_atomically(self._path("depth.npy"), content.getvalue())
            brightness = 0.6 + 0.5 * (DISTANCE - depth[:, None]) / max(framing.box[:2])
            write_image(self._path("depth.png"), to_pixels((brightness.clamp(min=0.1) * seen).expand(-1, 3, -1, -1))[0])
        if request.normals:
            write_image(self._path("normals.png"), to_pixels((normal_maps(depth, framing.pixel) + 1) / 2 * seen)[0])

    def _animations(self, request: Request) -> Iterator[tuple[str, Figures, Tensor | None]]:
        """Each one's name, its figures, and its texture codes if they vary."""
        figure, frames = self.figures[:1], request.frames
        if request.turntable:
            yield "turntable", animations.turntable(self.layout, figure, frames), None
        for control in dict.fromkeys(request.sweep):
            unit = math.radians(1) if control == "elevation" else 1.0
            span = None if request.span is None else (request.span[0] * unit, request.span[1] * unit)
            yield control, animations.sweep(figure, control, frames, span), None
        for code in dict.fromkeys(request.morph):
            if code != "texture":
                yield code, animations.morph(figure, self.figures[1:], code, frames), None
            elif self.codes is not None:
                codes = animations.slerp(self.codes[0], self.codes[1], frames)
                yield code, figure[[0] * len(codes)], codes

    def _write_animation(self, name: str, figures: Figures, codes: Tensor | None) -> None:
        planes, path = self.layout.planes(figures), self._path(f"{name}.gif")
        maps = color_labels(to_labels(planes), self.layout.parts)
        if self.texture is None or self.codes is None:
            write_gif(path, list(maps))
        else:
            codes = self.codes[:1] if codes is None else codes
            write_gif(path, list(to_pixels(self.texture.paint(planes, codes))))
            write_gif(self._path(f"{name}.labels.gif"), list(maps))


def _write_labels(path: Path, labels: Tensor, palette: np.ndarray) -> None:
    """A palette PNG: its values are the class indices, and it shows in colour."""
    image, content = Image.fromarray(labels.byte().numpy()), io.BytesIO()
    image.putpalette(palette.tobytes())
    image.save(content, "PNG")
    write_atomically(path, content.getvalue())
