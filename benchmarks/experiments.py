"""Experiments with simulated users: `python -m benchmarks.experiments COLLECTION`.

The first part runs through the real proxy and engine. The others take millions of searches, so
they hand real rankings straight to the code that assigns, reports and decides.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.users import Page, arrivals, impression
from es_rerank.evaluation.inputs import read_corpus
from es_rerank.evaluation.task import Task, read_task
from es_rerank.feedback.decisions import decide
from es_rerank.feedback.experiments import Rollout, Split, State, Tune, Variant
from es_rerank.feedback.impressions import Phases
from es_rerank.feedback.report import report
from es_rerank.learning.cases import Case, Labels, Source, collect
from es_rerank.pipeline.parameters import with_parameter
from es_rerank.pipeline.passes import run_pass
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.pipeline.stages.listwise import Mmr
from es_rerank.settings import Settings

LIVE = {
    "a split of off and default": 'type = "split"\npipelines = ["off", "default"]',
    "an interleaving of them": 'type = "interleave"\npipelines = ["off", "default"]',
    "a bad rollout": 'type = "rollout"\npipelines = ["default", "worse"]\ncheck_seconds = 1',
}
SETTINGS = """
log_events = true
admin_token = "benchmark"
pipelines.worse.stages = [{ type = "engine" }, { type = "coverage" }]
[experiments.trial]
"""
SEARCHES_PER_LOOK, MOST_LOOKS = 1000, 12
A_A_RUNS, A_A_LOOKS, A_A_SEARCHES_PER_LOOK = 200, 20, 400
PLANTED, TUNER_SEARCHES_A_DAY = 0.6, 100_000


def relevance(grades: Mapping[str, float], ids: Sequence[str]) -> Page:
    best = max(grades.values(), default=1) or 1
    return [(id_, max(grades.get(id_, 0), 0) / best) for id_ in ids[:10]]


def ask(url: str, body: object = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"Authorization": "Bearer benchmark"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def live(task: Task, engine: str, index: str, name: str) -> None:
    chance, queries = random.Random(0), list(task.queries)
    users = arrivals(chance)
    with tempfile.NamedTemporaryFile("w") as config:
        config.write(SETTINGS + LIVE[name])
        config.flush()
        with harness.proxy_process(engine, "--config", config.name) as proxy:
            client = harness.Client(proxy.url, index)
            for look in range(1, MOST_LOOKS + 1):
                events = []
                for user in islice(users, SEARCHES_PER_LOOK):
                    query, ubi = chance.choice(queries), {"ubi": {"client_id": user.name}}
                    answer = client.search(
                        {"query": harness.matching(task.queries[query]), "ext": ubi}, ""
                    )
                    query_id = json.loads(answer.body)["ext"]["ubi"]["query_id"]
                    events += user.events(
                        query_id, relevance(task.grades[query], answer.ids), chance
                    )
                    if len(events) > 50:
                        ask(f"{proxy.url}/_rerank/events", events)
                        events = []
                time.sleep(2.5)
                [made] = ask(f"{proxy.url}/_rerank/experiments")["experiments"]
                if found := finding(made):
                    print(f"{name}: after {look * SEARCHES_PER_LOOK} searches, {found}")
                    return
    print(f"{name}: undecided after {MOST_LOOKS * SEARCHES_PER_LOOK} searches")


def finding(made: dict[str, Any]) -> str | None:
    phase = made["phases"][0]
    if made["kind"] == "rollout":
        exposed = f"{phase['variants'][-1]['users']} users had it"
        return (
            None
            if made["state"]["status"] == "running"
            else f"{exposed}. {made['state']['history'][-1]['what']}"
        )
    measures = (
        {"preference": phase["preference"]}
        if phase["preference"]
        else phase["variants"][1]["metrics"]
    )
    decided = [
        name for name in ("preference", "ctr", "mrr") if measures.get(name, {}).get("verdict")
    ]
    return "; ".join(f"{name} {measures[name]}" for name in decided) or None


def page_of(case: Case, pipeline: Pipeline) -> list[str]:
    return [case.ids[at] for at in run_pass(pipeline, case.window).ranking.order[:10]]


def one_of(pages: list[Page], chance: random.Random, _: Variant) -> Page:
    return chance.choice(pages)


def a_a(cases: list[Case]) -> None:
    pages = [relevance(case.grades, page_of(case, BUILT_IN["default"])) for case in cases]
    split, alarms = Split(("default", "default")), Counter[str]()
    rollout = Rollout(("default", "default"), steps=(0.5, 1))
    for seed in range(A_A_RUNS):
        chance, phases, raised = random.Random(seed), Phases(), set[str]()
        users, any_page = arrivals(chance), partial(one_of, pages, chance)
        for _ in range(A_A_LOOKS):
            some = islice(users, A_A_SEARCHES_PER_LOOK)
            phases.add(impression(split, State(), user, any_page, chance) for user in some)
            [phase] = report("", split, State(), phases).phases
            raised |= {name for name, each in phase.variants[1].metrics.items() if each.verdict}
            raised |= {"a skewed split" for warning in phase.warnings if "skewed" in warning}
            if decide(rollout, State(), phases.groups[0], 0).status == "rolled_back":
                raised.add("a rollback")
        alarms.update(raised | ({"any of these"} if raised else set()))
    print(f"False alarms in {A_A_RUNS} A/A runs of {A_A_LOOKS} looks: {dict(alarms.most_common())}")


def tuner(cases: list[Case], start: float, seed: int) -> list[float]:
    """The values that it went through. Users want the hits that PLANTED puts second to fifth."""
    varied = Pipeline((*BUILT_IN["default"].stages, Mmr()))
    tune = Tune("varied", "mmr.lambda", start, (0.1, 1), 0.1)

    @cache
    def shown(number: int, value: float) -> list[str]:
        return page_of(cases[number], with_parameter(varied, "mmr.lambda", value))

    def page(number: int, variant: Variant) -> Page:
        return [
            (hit, float(hit in shown(number, PLANTED)[1:5])) for hit in shown(number, variant.value)
        ]

    chance, state, phases, values = random.Random(seed), State(), Phases(), [start]
    for day in range(1, 31):
        for user in islice(arrivals(chance), TUNER_SEARCHES_A_DAY):
            phases.add(
                [impression(tune, state, user, partial(page, chance.randrange(len(cases))), chance)]
            )
        state = decide(tune, state, phases.groups[state.phase], day * 86_400)
        values.append(state.value or start)
    return values


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    folder = parser.parse_args().collection
    task = read_task(folder)
    async with harness.indexed(read_corpus(folder / "corpus.jsonl")) as (url, index):
        harness.warm(url, index)
        for name in LIVE:
            live(task, url, index, name)
        cases = await collect(
            Settings(upstream=url), task, Labels(task.grades), Source(index), BUILT_IN["default"]
        )
    a_a(cases)
    for start, seed in ((0.2, 0), (1.0, 1)):
        values = tuner(cases, start, seed)
        moves = [
            f"{new:g} on day {day}"
            for day, (old, new) in enumerate(pairwise(values), 1)
            if new != old
        ]
        print(f"The tuner, from {start:g}, over 30 days: {', '.join(moves)}")


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        asyncio.run(main())
