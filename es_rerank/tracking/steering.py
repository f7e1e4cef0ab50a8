"""Keeping every process's idea of the experiments current, and moving them on."""

import asyncio
import logging
import time
from typing import NamedTuple

from msgspec.structs import replace

from es_rerank.breaker import Breaker
from es_rerank.errors import Problem
from es_rerank.feedback import decisions
from es_rerank.feedback.experiments import Experiment, Rollout, State, Tune
from es_rerank.feedback.impressions import Phases
from es_rerank.feedback.report import ExperimentReport, report
from es_rerank.protocol.paths import covers
from es_rerank.settings import Settings
from es_rerank.tracking.records import Records, Stored, of_run

MAX_SAMPLED_SEARCHES = 100_000

_POLL_SECONDS = 2.0
# Reading a run's records may take this share of the time at most.
_BUSY_SHARE = 0.1

log = logging.getLogger(__name__)


class Run(NamedTuple):
    name: str
    id: str
    experiment: Experiment


def runs_of(settings: Settings) -> list[Run]:
    return [Run(name, each.run_named(name), each) for name, each in settings.experiments.items()]


class Steering:
    def __init__(self, settings: Settings, records: Records) -> None:
        self.configure(settings)
        self._records = records
        self._stored: dict[str, Stored] = {}
        self._breaker = Breaker("experiments")
        self._tasks = [asyncio.create_task(work) for work in (self._poll(), self._judge())]

    def configure(self, settings: Settings) -> None:
        self._settings, self.runs = settings, runs_of(settings)

    def run_for(self, index: str) -> Run | None:
        """An index that has a pipeline of its own takes part only if an experiment names it."""
        is_set_apart = self._settings.for_index(index).pipeline is not None
        for run in self.runs:
            pattern = run.experiment.index
            if covers(pattern, index) and not (is_set_apart and pattern == "*"):
                return run
        return None

    def state_of(self, run: Run) -> State | None:
        """None until the engine has said: it may have been rolled back before this start."""
        return stored.state if (stored := self._stored.get(run.id)) else None

    async def steer(self, name: str, action: decisions.Action) -> None:
        if not (run := next((each for each in self.runs if each.name == name), None)):
            raise Problem(f"There is no experiment {name!r}.")
        while True:
            await self.refresh()
            state, version = self._stored[run.id]
            if await self._change(
                run, decisions.steer(run.experiment, state, action, time.time()), version
            ):
                return

    async def report(self, run: Run) -> ExperimentReport:
        phases, sampled = await read_phases(self._records, of_run(run.id), MAX_SAMPLED_SEARCHES)
        made = report(run.name, run.experiment, self.state_of(run) or State(), phases)
        return replace(made, sampled=sampled)

    async def refresh(self) -> None:
        if not (ids := [run.id for run in self.runs]):
            return
        stored = await self._records.states(ids)
        if new := [id_ for id_ in ids if id_ not in stored]:
            await self._records.create_indices()
            for id_ in new:
                await self._records.write_state(id_, decisions.started(time.time()))
            stored = await self._records.states(ids)
        self._stored = stored

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _poll(self) -> None:
        while True:
            try:
                await self.refresh()
                self._breaker.succeeded()
            except Problem as problem:
                self._breaker.failed(problem)
            await asyncio.sleep(_POLL_SECONDS)

    async def _judge(self) -> None:
        while True:
            start = time.monotonic()
            for run in self.runs:
                try:
                    await self._judge_if_due(run)
                except Exception as error:  # The guards must go on, whatever has happened.
                    self._breaker.failed(error)
            await asyncio.sleep(max(_POLL_SECONDS / 4, (time.monotonic() - start) / _BUSY_SHARE))

    async def _judge_if_due(self, run: Run) -> None:
        experiment, stored = run.experiment, self._stored.get(run.id)
        if not (
            isinstance(experiment, Rollout | Tune) and stored and stored.state.status == "running"
        ):
            return
        if time.time() < stored.state.checked_at + experiment.check_seconds:
            return
        # Of all the processes that try this, one succeeds, and it does the work.
        claimed = replace(stored.state, checked_at=time.time())
        if not await self._change(run, claimed, stored.version):
            return
        current = [*of_run(run.id), {"term": {"es_rerank.trial.phase": claimed.phase}}]
        phases, _ = await read_phases(self._records, current, MAX_SAMPLED_SEARCHES)
        await self.refresh()
        state, version = self._stored[run.id]
        if (state.phase, state.status) == (claimed.phase, "running"):
            groups = phases.groups[state.phase]
            if (decided := decisions.decide(experiment, state, groups, time.time())) != state:
                await self._change(run, decided, version)

    async def _change(self, run: Run, state: State, version: str) -> bool:
        before = self.state_of(run)
        if is_written := await self._records.write_state(run.id, state, version):  # noqa: SIM102
            if before and before.history != state.history:
                log.warning("Experiment %s: %s", run.name, state.history[-1].what)
        await self.refresh()
        return is_written


async def read_phases(
    records: Records, filters: list[object], most: int | None = None
) -> tuple[Phases, float]:
    """With more searches than `most`, only a share of the users is read. That share comes too."""
    phases, count = Phases(), await records.count(filters)
    share = most / count if most and count > most else 1.0
    if count:
        async for batch in records.impressions(
            [*filters, {"range": {"es_rerank.trial.lot": {"lt": share}}}]
        ):
            phases.add(batch)
    return phases, share
