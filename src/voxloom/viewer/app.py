"""The server's routes. Each is a function from a checked JSON request to JSON or to packed arrays."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, get_type_hints

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from voxloom.errors import VoxloomError
from voxloom.viewer.assets import MEDIA_TYPES, static_files
from voxloom.viewer.layer import packed
from voxloom.viewer.scene import Scene

_log = logging.getLogger(__name__)

MOST_NODES = 128


class Nothing(msgspec.Struct):
    pass


class NodeRequest(msgspec.Struct):
    layer: int
    number: int
    attributes: Annotated[list[str], msgspec.Meta(max_length=8)]


class NodesRequest(msgspec.Struct):
    nodes: Annotated[list[NodeRequest], msgspec.Meta(max_length=MOST_NODES)]


class PointRequest(msgspec.Struct):
    layer: int
    number: int
    place: int


def viewer_app(scene: Scene) -> Starlette:
    def describe(request: Nothing) -> dict[str, Any]:
        return scene.describe()

    def status(request: Nothing) -> dict[str, Any]:
        return {}

    def nodes(request: NodesRequest) -> bytes:
        return packed([scene.node(each.layer, each.number, each.attributes) for each in request.nodes])

    def point(request: PointRequest) -> dict[str, Any]:
        return scene.layer(request.layer).describe_point(request.number, request.place)

    return application({"scene": describe, "status": status, "nodes": nodes, "point": point}, ["voxloom.viewer"])


def application(calls: Mapping[str, Callable[..., Any]], packages: Iterable[str]) -> Starlette:
    """Serves some functions under `api/`, and the `static` folders of some packages. The last one has the page.

    Each function takes a `request`, whose annotation says what is accepted. No request names a file.
    """
    routes = [Route(f"/api/{name}", _endpoint(call), methods=["POST"]) for name, call in calls.items()]
    files = {}
    for package in packages:
        # Addresses mirror the source tree, so that scripts import each other by paths that a type checker can follow.
        folder = "/".join([*package.split(".")[1:], "static"])
        for name, text in static_files(package).items():
            files["/" if name == "index.html" else f"/{folder}/{name}"] = text, MEDIA_TYPES[PurePath(name).suffix]
    return Starlette(routes=[*routes, *(Route(path, _constant(*file)) for path, file in files.items())])


def _constant(text: str, media_type: str) -> Callable[[Request], Any]:
    async def endpoint(request: Request) -> Response:
        return Response(text, media_type=media_type)

    return endpoint


def _endpoint(call: Callable[..., Any]) -> Callable[[Request], Any]:
    decoder = msgspec.json.Decoder(get_type_hints(call)["request"])

    async def endpoint(request: Request) -> Response:
        try:
            asked = decoder.decode(await request.body())
        except (msgspec.DecodeError, UnicodeError, RecursionError, ClientDisconnect) as error:
            return PlainTextResponse(f"The request is not understood: {error}.", 400)
        try:
            return _response(await run_in_threadpool(call, asked))
        except (VoxloomError, OSError) as error:
            return PlainTextResponse(str(error).encode(errors="replace"), 409)
        except Exception as error:
            _log.error("A request failed with %r.", error, exc_info=True)
            return PlainTextResponse(f"The server failed with {error!a}.", 500)

    return endpoint


def _response(result: Any) -> Response:
    if isinstance(result, bytes):
        return Response(result, media_type="application/octet-stream")
    return Response(json.dumps(result, allow_nan=False), media_type="application/json")
