"""The processes of `es-rerank serve`: one alone, or several that a supervisor keeps running."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import msgspec

from es_rerank import metrics
from es_rerank.app import FINISH_SECONDS, Crew, listen, require_no_credentials, serving, url_of
from es_rerank.cli.running import run
from es_rerank.errors import Problem
from es_rerank.logs import configure_logs
from es_rerank.settings import Settings

Reread = Callable[[], Settings]
Announce = Callable[[str], None]

_RESTART_SECONDS = 1.0
_READY = "ready"

log = logging.getLogger(__name__)


async def work(
    settings: Settings, reread: Reread, announce: Announce, crew: Crew | None = None
) -> None:
    """Serves until it is cancelled."""
    hangups = _hangups()
    async with serving(settings, reread, crew) as app:
        # What is loaded stays for good, and a search's own objects die without the collector.
        gc.freeze()
        gc.set_threshold(20_000)
        announce(app.url)
        while await hangups.wait():
            hangups.clear()
            with suppress(Problem):  # It has been logged.
                await app.reload()


async def supervise(settings: Settings, reread: Reread, announce: Announce) -> None:
    """The supervisor holds each worker's socket, so connections wait while it is replaced."""
    require_no_credentials(settings)
    hangups = _hangups()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="es-rerank-"))
        os.environ[metrics.SHARED_FOLDER_VARIABLE] = folder
        # Alone first, or a second proxy could share the port without a word.
        for each in listen(settings):
            with each:
                placed = msgspec.structs.replace(settings, port=each.getsockname()[1])
        tell_all = partial(os.kill, os.getpid(), signal.SIGHUP)
        crews = [
            Crew(listen(placed, is_shared=True), Path(folder), tell_all)
            for _ in range(settings.workers)
        ]
        sockets = [stack.enter_context(each) for crew in crews for each in crew.sockets]
        posts = [_Post(settings, reread, crew) for crew in crews]
        keepers = []
        try:
            for post in posts:
                post.start()
            for post in posts:
                await post.ready()
            announce(url_of(settings, sockets))
            keepers = [asyncio.create_task(post.keep_filled()) for post in posts]
            while await hangups.wait():
                hangups.clear()
                with suppress(Problem):  # The workers will say what is wrong.
                    settings = settings.succeeded_by(reread())
                for post in posts:
                    post.reload(settings)
        finally:
            for keeper in keepers:
                keeper.cancel()
            for each in sockets:
                each.close()
            await asyncio.gather(*keepers, return_exceptions=True)
            await asyncio.gather(*(post.stop() for post in posts))


class _Post:
    """One worker's place, and whichever process holds it."""

    def __init__(self, settings: Settings, reread: Reread, crew: Crew) -> None:
        # Newest last. The workers may refuse what the supervisor could only parse.
        self._candidates = [settings]
        self._reread, self._crew = reread, crew
        self._process: BaseProcess | None = None
        self._is_ready = self._has_missed_a_reload = False

    def start(self) -> None:
        # Not a fork: the event loop and the threads of this process would come along.
        context = multiprocessing.get_context("spawn")
        self._reports, reporter = context.Pipe(duplex=False)
        arguments = self._candidates[-1], self._reread, self._crew, reporter
        self._process, self._is_ready = context.Process(target=_worker, args=arguments), False
        self._process.start()
        reporter.close()

    async def ready(self) -> None:
        with self._reports:
            await _readable(self._reports.fileno())
            try:
                report = self._reports.recv()
            except EOFError:
                report = "A worker ended while it was starting."
        if report != _READY:
            raise Problem(report)
        self._is_ready = True
        if self._has_missed_a_reload:
            self.reload(self._candidates[-1])

    async def keep_filled(self) -> None:
        self._crew = replace(self._crew, is_replacement=True)
        while True:
            status = await self._ended()
            log.error("A worker ended with status %s, and is being replaced.", status)
            self.start()
            try:
                await self.ready()
            except Problem as problem:
                log.error("%s", problem)
                if len(self._candidates) > 1:
                    self._candidates.pop()
                else:
                    await asyncio.sleep(_RESTART_SECONDS)

    def reload(self, settings: Settings) -> None:
        if settings != self._candidates[-1]:
            self._candidates.append(settings)
        self._has_missed_a_reload = not self._is_ready
        if self._process and self._process.pid and self._is_ready:
            os.kill(self._process.pid, signal.SIGHUP)

    async def stop(self) -> None:
        if process := self._process:
            process.terminate()
            patience = self._candidates[-1].drain_seconds + FINISH_SECONDS + 3
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended(), patience)
            process.kill()

    async def _ended(self) -> int | None:
        assert self._process and self._process.pid
        await _readable(self._process.sentinel)
        self._process.join()
        self._is_ready = False
        metrics.forget_worker(self._process.pid)
        return self._process.exitcode


def _worker(settings: Settings, reread: Reread, crew: Crew, reporter: Connection) -> None:
    async def command() -> None:
        configure_logs(settings.log_format, is_server=True)
        watcher = asyncio.create_task(_end_with_the_supervisor())
        try:
            await work(settings, reread, lambda _: reporter.send(_READY), crew)
        except Problem as problem:
            reporter.send(str(problem))
        finally:
            watcher.cancel()

    run(command)
    logging.shutdown()


async def _end_with_the_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor
    await _readable(supervisor.sentinel)
    signal.raise_signal(signal.SIGTERM)


def _hangups() -> asyncio.Event:
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
    return asked


async def _readable(descriptor: int) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(descriptor)
