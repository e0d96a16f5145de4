"""Runs the application under uvicorn, in one process or several."""

import signal
import socket
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from provenance_es.errors import InputError
from provenance_es.gateway.app import application
from provenance_es.gateway.options import Options

_BACKLOG = 2048
# Longer than clients and load balancers keep an idle connection, so that they are the ones to close it.
_IDLE_SECONDS = 95
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}, port {port}: {cause}. Choose another --host or --port") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def run(options: Options, listening: socket.socket, workers: int) -> None:
    """Returns after SIGINT or SIGTERM. There is no access log, since a URL's query may hold a key."""
    config = uvicorn.Config(
        partial(application, options),
        factory=True,
        workers=workers,
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        access_log=False,
        log_config=_LOGGING,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=options.grace,
        timeout_worker_healthcheck=60,
    )
    if workers > 1:
        Multiprocess(config, [listening]).run()
    else:
        server = uvicorn.Server(config)
        # Once it has shut down, uvicorn raises the signal again for the handler that it found.
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, server.handle_exit)
        server.run([listening])
