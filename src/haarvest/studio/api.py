"""The studio's HTTP interface: JSON routes under /api, and the static page."""

import contextlib
import mimetypes
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import FileResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles

from haarvest.datasets.model import LabelledImage
from haarvest.errors import HaarvestError, ImageError, ParameterError
from haarvest.imaging.files import convert_to_array
from haarvest.studio.frames import Frame
from haarvest.studio.labels import MAX_DISTINCT_IOU, Edit, list_boxes
from haarvest.studio.previews import render_crop, render_preview
from haarvest.studio.session import Session

MAX_UPLOAD_SIZE = 32 * 2**20
_MAX_PREVIEW_SIDE = 4096
_MAX_COORDINATE = 2**24


async def _read_body(request: Request) -> bytes:
    return await request.body()


_Body = Annotated[bytes, Depends(_read_body)]
_Coordinate = Annotated[int, Query(ge=-_MAX_COORDINATE, le=_MAX_COORDINATE)]
_PreviewSide = Annotated[int, Query(ge=1, le=_MAX_PREVIEW_SIDE)]


def _respond_json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _respond_jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})


def _respond_error(_: Request, error: Exception) -> Response:
    is_invalid = isinstance(error, ParameterError | ImageError | msgspec.DecodeError)
    return PlainTextResponse(str(error), 400 if is_invalid else 500)


def _summarize_labels(labels: LabelledImage | None) -> tuple[int, bool]:
    return (0, False) if labels is None else (len(labels.xyxy), labels.is_complete)


def _add_label_routes(app: FastAPI, session: Session) -> None:
    project = session.project

    @app.get("/api/images")
    def list_images() -> Response:
        return _respond_json(project.names)

    @app.get("/api/summaries")
    def list_summaries() -> Response:
        return _respond_json([_summarize_labels(project.store.labels.get(name)) for name in project.names])

    @app.get("/api/images/{index}/labels")
    def get_labels(index: int) -> Response:
        image = project.get_labels(index)
        frame = {"size": image.size, "orientation": image.orientation}
        return _respond_json(frame | {"boxes": list_boxes(image), "is_complete": image.is_complete})

    @app.post("/api/edits")
    def apply_edits(body: _Body) -> Response:
        edits = msgspec.json.decode(body, type=list[Edit])
        revision = project.apply_edits(edits)
        labels = project.store.labels
        summaries = {edit.index: _summarize_labels(labels.get(project.get_edited_name(edit))) for edit in edits}
        return _respond_json({"revision": revision, "summaries": summaries})

    @app.get("/api/images/{index}/jpeg")
    def get_preview(index: int, max_side: _PreviewSide = _MAX_PREVIEW_SIDE) -> Response:
        return _respond_jpeg(render_preview(project.get_image_path(index), max_side))

    @app.get("/api/images/{index}/crop")
    def get_crop(
        index: int,
        x: _Coordinate,
        y: _Coordinate,
        side: Annotated[int, Query(ge=1, le=_MAX_COORDINATE)],
        output_side: _PreviewSide,
    ) -> Response:
        return _respond_jpeg(render_crop(project.get_image_path(index), x, y, side, output_side))


def _add_model_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/status")
    def get_status() -> Response:
        limits = {"max_upload_size": MAX_UPLOAD_SIZE, "max_distinct_iou": MAX_DISTINCT_IOU}
        return _respond_json(session.get_status() | limits)

    app.post("/api/training")(session.start_training)
    app.delete("/api/training")(session.cancel_training)
    app.put("/api/model")(session.restore_round)

    @app.get("/api/proposals")
    def list_proposals() -> Response:
        cards = []
        for proposal in session.select_page():
            with contextlib.suppress(ImageError):
                frame = Frame.read(session.project.get_image_path(proposal.index))
                cards.append(msgspec.structs.asdict(proposal) | {"frame": frame})
        return _respond_json(cards)

    @app.get("/api/images/{index}/detections")
    def detect_in_image(index: int) -> Response:
        return _respond_json(session.detect_objects(session.project.get_image_path(index), index))

    @app.post("/api/detections")
    def detect_in_upload(body: _Body) -> Response:
        pixels = convert_to_array(body)
        return _respond_json({"size": pixels.shape[1::-1], "detections": session.detect_objects(pixels)})

    @app.post("/api/jpeg")
    def render_upload(body: _Body) -> Response:
        return _respond_jpeg(render_preview(body, _MAX_PREVIEW_SIDE))

    @app.get("/api/model")
    def download_model() -> Response:
        return FileResponse(session.get_model_path(), filename=f"{session.project.output_directory.name}.json")


def create_app(session: Session) -> FastAPI:
    """Return the application. It has no access control: serve it behind an `AccessGuard`."""
    app = FastAPI(
        openapi_url=None,
        max_body_size=MAX_UPLOAD_SIZE,
        # Exported traces would contain the token.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for error_type in (HaarvestError, OSError, msgspec.DecodeError):
        app.add_exception_handler(error_type, _respond_error)
    _add_label_routes(app, session)
    _add_model_routes(app, session)
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry can map it to text/plain.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app
