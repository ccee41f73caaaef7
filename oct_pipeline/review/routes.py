"""The server's addresses. None takes a file name: scans go by the ids in the table."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic_core
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from oct_pipeline.batch.find_images import StillSearching
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.errors import InputError
from oct_pipeline.review import views, visits
from oct_pipeline.review.changes import Change
from oct_pipeline.review.desk import Conflict, Desk
from oct_pipeline.review.live_table import UnknownScan

_STATIC = Path(__file__).parent / "static"
# Not guessed, because Windows takes these from a registry that often calls scripts plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css"}
_ERRORS: dict[type[Exception], tuple[int, Callable[[Any], str]]] = {
    InputError: (422, str),
    RequestValidationError: (422, lambda error: "{loc[1]}: {msg}".format(**_first_fault(error))),
    UnknownScan: (404, lambda _: "this folder's table has no such scan"),
    Conflict: (409, lambda _: "this scan was changed in another tab, so your change was not saved"),
    StillSearching: (503, lambda error: f"Looking for its export: {error}"),
    OSError: (507, lambda error: f"the disk refused, so nothing was changed: {error.strerror or error}"),
}


def application(desk: Desk, *, token: str, reader: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
    for kind, (status, message) in _ERRORS.items():
        app.add_exception_handler(kind, _answer(status, message))

    def opened(scan_id: str) -> Reviewed:
        desk.chores.hold_off()
        return desk.scan(scan_id)

    def view_of(reviewed: Reviewed) -> dict[str, Any]:
        return views.scan_view(reviewed) | {"visits": visits.same_eye(desk.table.frame, reviewed.row)["date"].nunique()}

    Opened = Annotated[Reviewed, Depends(opened)]

    @app.get("/")
    def page() -> Response:
        return HTMLResponse((_STATIC / "index.html").read_text("utf-8").replace("{files}", f"/app/{token}"))

    @app.get(f"/app/{token}/{{name}}")
    def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=_TYPES[files[name].suffix])

    @app.get("/api/session")
    def session() -> Response:
        return _json({"folder": desk.out.name, "reader": reader, **views.vocabulary()})

    @app.get("/api/queue")
    def queue() -> Response:
        return _json(views.queue_view(desk.table.frame))

    @app.get("/api/problems")
    def problems() -> Response:
        return _json(desk.chores.problems)

    @app.get("/api/scans/{scan_id}")
    def scan(reviewed: Opened) -> Response:
        return _json(view_of(reviewed))

    @app.post("/api/scans/{scan_id}/changes")
    def change(scan_id: str, change: Change) -> Response:
        desk.chores.hold_off()
        view = view_of(desk.change(scan_id, change))
        desk.chores.hold_off()
        return _json(view)

    @app.get("/api/scans/{scan_id}/bscans/{bscan}/image")
    def image(reviewed: Opened, bscan: int) -> Response:
        return _array(reviewed.scan.grey[_within(bscan, reviewed)], "u1")

    @app.get("/api/scans/{scan_id}/bscans/{bscan}/lines")
    def lines(reviewed: Opened, bscan: int) -> Response:
        return _array(views.bscan_lines(reviewed, _within(bscan, reviewed)), "<f4")

    @app.get("/api/scans/{scan_id}/maps/{name}")
    def en_face(reviewed: Opened, name: str) -> Response:
        return _array(views.en_face(reviewed, name), "<f4")

    @app.get("/api/scans/{scan_id}/visits")
    def trends(scan_id: str) -> Response:
        return _json(visits.visits_view(desk.table.frame, desk.table.row(scan_id)))

    @app.get("/api/scans/{scan_id}/difference")
    def difference(scan_id: str, earlier: str, layer: str = "retina") -> Response:
        table = desk.table
        return _json(visits.difference_view(desk.out, table.frame, table.row(earlier), table.row(scan_id), layer))

    return app


def _answer(status: int, message: Callable[[Any], str]) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def answer(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": message(error)}, status)

    return answer


def _first_fault(error: RequestValidationError) -> dict[str, Any]:
    fault = error.errors()[0]
    return {"loc": (*fault["loc"], "the request"), "msg": fault["msg"]}


def _within(bscan: int, reviewed: Reviewed) -> int:
    if not 0 <= bscan < len(reviewed.scan.grey):
        raise HTTPException(404, "the scan has no such B-scan")
    return bscan


def _json(content: Any) -> Response:
    text = pydantic_core.to_json(content, inf_nan_mode="null", fallback=lambda value: value.item())
    return Response(text, media_type="application/json")


def _array(values: np.ndarray, dtype: str) -> Response:
    return Response(values.astype(dtype).tobytes(), media_type="application/octet-stream")
