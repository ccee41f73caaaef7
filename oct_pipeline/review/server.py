"""`review`: serving a results folder to this machine's browser."""

import contextlib
import getpass
import logging
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from oct_pipeline.errors import InputError
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.review.access import AccessCheck
from oct_pipeline.review.change_requests import MAX_NAME
from oct_pipeline.review.routes import application
from oct_pipeline.review.session import open_session

_LOOPBACK = "127.0.0.1"


def review(
    results: str | Path,
    *,
    exports: str | Path | None = None,
    pseudonym_key: str | Path | None = None,
    reader: str | None = None,
    port: int = 0,
    browser: bool = True,
) -> None:
    """Print the address of the review app for a results folder, and serve it until interrupted.

    Args:
        results: a folder that `run` wrote, or a bundle from `export`.
        exports: where the exports are, if they have moved.
        pseudonym_key: the file with the run's key, which finds the exports of a pseudonymised folder without a search.
        reader: the name that the page offers for recording changes; by default, the login.
        port: the port on 127.0.0.1; 0 takes a free one.
        browser: whether to open the address in the browser.

    >>> import oct_pipeline
    >>> oct_pipeline.review("results", reader="AB")  # doctest: +SKIP
    """
    with (
        serving(results, exports=exports, pseudonym_key=pseudonym_key, reader=reader, port=port) as address,
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(address, flush=True)
        logging.getLogger("oct_pipeline").warning("Every change is saved at once. Press Ctrl+C to stop.")
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while True:
            # On Windows, Ctrl+C interrupts a sleep but not a wait for a thread.
            time.sleep(60)


@contextlib.contextmanager
def serving(
    results: str | Path,
    *,
    exports: str | Path | None = None,
    pseudonym_key: str | Path | None = None,
    reader: str | None = None,
    port: int = 0,
) -> Iterator[str]:
    """Serve from a thread, and give the address. The options are those of `review`."""
    reader = _login() if reader is None else reader.strip()
    if not 0 < len(reader) <= MAX_NAME:
        raise InputError(f"the reader's name must have 1 to {MAX_NAME} characters")
    pseudonyms = Pseudonyms.from_file(pseudonym_key)
    token = secrets.token_urlsafe(24)
    with _listener(port) as listener, open_session(Path(results).absolute(), exports, pseudonyms) as session:
        port = listener.getsockname()[1]
        app = AccessCheck(application(session, token=token, reader=reader), token=token, port=port)
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://{_LOOPBACK}:{port}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()


def _listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} is taken or not allowed; leave --port out to get a free one") from error
    # Otherwise each small answer waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _login() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):
        return "unknown"
