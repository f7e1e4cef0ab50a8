"""The words and cells of a report, for the terminal and the page alike."""

from es_rerank.evaluation.comparison import Example, PipelineReport, Report


def table(report: Report) -> list[list[str]]:
    """A header, then a row for each pipeline."""
    tested = ["change", "p", "won/lost"] if report.is_judged else []
    rows = [["pipeline", *report.pipelines[0].means, *tested, "median ms", "p95 ms"]]
    for pipeline in report.pipelines:
        means = [f"{value:.3f}" for value in pipeline.means.values()]
        compared = _compared(report, pipeline) or [""] * len(tested)
        times = [f"{pipeline.median_ms:.1f}", f"{pipeline.p95_ms:.1f}"]
        rows.append([pipeline.name, *means, *compared, *times])
    return rows


def caption(report: Report) -> str:
    baseline = report.pipelines[0].name
    if not report.is_judged:
        return f"There are no judgments, so this shows only what moved against {baseline}."
    return (
        f"Change, p and won/lost compare {report.main_metric} with {baseline}. "
        "p is from a paired randomisation test, Holm-adjusted."
    )


def outcomes(pipeline: PipelineReport) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in pipeline.outcomes.items())


def examples(report: Report, pipeline: PipelineReport) -> list[tuple[str, list[Example]]]:
    groups = [("won most" if report.is_judged else "moved most", pipeline.won)]
    return [group for group in [*groups, ("lost most", pipeline.lost)] if group[1]]


def _compared(report: Report, pipeline: PipelineReport) -> list[str]:
    if pipeline.p_value is None:
        return []
    changes = report.changes(pipeline).values()
    won, lost = sum(c > 0 for c in changes), sum(c < 0 for c in changes)
    p = "<0.001" if pipeline.p_value < 0.001 else f"{pipeline.p_value:.3f}"
    return [f"{sum(changes) / len(changes):+.3f}", p, f"{won}/{lost}"]
