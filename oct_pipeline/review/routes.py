"""The server's addresses. None takes a file name: scans go by the ids in the table."""

import itertools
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
from oct_pipeline.review import queue_view, scan_view, visits
from oct_pipeline.review.change_requests import FIELD_ADVICE, ChangeRequest, Conflict
from oct_pipeline.review.live_table import UnknownScan
from oct_pipeline.review.session import ReviewSession

_STATIC = Path(__file__).parent / "static"
# Not guessed, because Windows takes these from a registry that often calls scripts plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css"}
_ERRORS: dict[type[Exception], tuple[int, Callable[[Any], str]]] = {
    InputError: (422, str),
    RequestValidationError: (422, lambda error: _validation_words(error)),
    UnknownScan: (404, lambda _: "this folder's table has no such scan"),
    Conflict: (409, str),
    StillSearching: (503, lambda error: f"Looking for its export: {error}"),
    OSError: (507, lambda error: f"the disk refused, so nothing was changed: {error.strerror or error}"),
}


def application(session: ReviewSession, *, token: str, reader: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
    table = session.table
    visit_counts = visits.visit_counts(table.frame)
    visits_screen = visits.VisitsScreen(session.out)
    pages_started = itertools.count()
    for kind, (status, message) in _ERRORS.items():
        app.add_exception_handler(kind, _answer(status, message))

    def opened(scan_id: str) -> Reviewed:
        session.writes.postpone()
        return session.scan(scan_id)

    def view_of(reviewed: Reviewed) -> Response:
        return _json(scan_view.scan_view(reviewed) | {"queue_row": queue_view.queue_row(reviewed.row, visit_counts)})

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
    def about() -> Response:
        readers = {"reader": reader, "readers": queue_view.known_readers(table.frame)}
        readers_before = next(pages_started) > 0
        return _json({"folder": session.out.name, "opened_before": readers_before, **readers, **queue_view.constants()})

    @app.get("/api/queue")
    def queue() -> Response:
        return _json(queue_view.queue_view(table.frame, visit_counts))

    @app.get("/api/status")
    def status_since(since: int = 0) -> Response:
        """What could not be written, and the rows that have changed after the session's first `since` changes."""
        changed = table.changed[:]
        rows = [queue_view.queue_row(table.row(scan_id), visit_counts) for scan_id in set(changed[since:])]
        return _json({"problems": session.writes.problems, "changes": len(changed), "rows": rows})

    @app.get("/api/scans/{scan_id}")
    def scan(reviewed: Opened) -> Response:
        return view_of(reviewed)

    @app.post("/api/scans/{scan_id}/changes")
    def change(scan_id: str, change: ChangeRequest) -> Response:
        session.writes.postpone()
        view = view_of(session.change(scan_id, change))
        session.writes.postpone()
        return view

    @app.get("/api/scans/{scan_id}/bscans/{bscan}/image")
    def image(reviewed: Opened, bscan: int) -> Response:
        return _array(reviewed.scan.grey[_within(bscan, reviewed)], "u1")

    @app.get("/api/scans/{scan_id}/bscans/{bscan}/lines")
    def lines(reviewed: Opened, bscan: int) -> Response:
        return _array(scan_view.bscan_lines(reviewed, _within(bscan, reviewed)), "<f4")

    @app.get("/api/scans/{scan_id}/bscans/{bscan}/lesions")
    def lesions(reviewed: Opened, bscan: int) -> Response:
        return _array(scan_view.bscan_lesions(reviewed, _within(bscan, reviewed)), "u1")

    @app.get("/api/scans/{scan_id}/localizer")
    def localizer(reviewed: Opened) -> Response:
        if not reviewed.scan.localizer:
            raise HTTPException(404, "the export has no localizer")
        return _array(reviewed.scan.localizer.grey, "u1")

    @app.get("/api/scans/{scan_id}/maps/{name}")
    def en_face(reviewed: Opened, name: str) -> Response:
        return _array(scan_view.en_face(reviewed, name), "<f4")

    @app.get("/api/scans/{scan_id}/same-eye")
    def same_eye(scan_id: str) -> Response:
        return _json(visits.same_eye(table.frame, table.row(scan_id))["scan_id"].tolist())

    @app.get("/api/scans/{scan_id}/visits")
    def trends(scan_id: str) -> Response:
        return _json(visits_screen.trends(table.frame, table.row(scan_id)))

    @app.get("/api/scans/{scan_id}/difference")
    def difference(scan_id: str, earlier: str, layer: str = "retina") -> Response:
        return _json(visits_screen.difference(table.frame, [table.row(earlier), table.row(scan_id)], layer))

    return app


def _answer(status: int, message: Callable[[Any], str]) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def answer(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": message(error)}, status)

    return answer


def _validation_words(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    field = fault["loc"][1] if len(fault["loc"]) > 1 else "the request"
    return FIELD_ADVICE.get(field, f"{field}: {fault['msg']}")


def _within(bscan: int, reviewed: Reviewed) -> int:
    if not 0 <= bscan < len(reviewed.scan.grey):
        raise HTTPException(404, "the scan has no such B-scan")
    return bscan


def _json(content: Any) -> Response:
    text = pydantic_core.to_json(content, inf_nan_mode="null", fallback=lambda value: value.item())
    return Response(text, media_type="application/json")


def _array(values: np.ndarray, dtype: str) -> Response:
    return Response(values.astype(dtype).tobytes(), media_type="application/octet-stream")
