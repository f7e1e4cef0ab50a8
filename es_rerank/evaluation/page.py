"""A report as one HTML page, with no scripts and no outside assets."""

from html import escape
from importlib.resources import files

from es_rerank.evaluation import plots, summary
from es_rerank.evaluation.comparison import Example, Listed, PipelineReport, Report


def render(report: Report) -> str:
    header, *rows = summary.table(report)
    quality = [(p.name, p.means[report.main_metric]) for p in report.pipelines]
    latency = [(p.name, p.median_ms) for p in report.pipelines]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(report.name)}: es_rerank evaluation</title>
<style>{(files(__package__) / "page.css").read_text()}</style>
<h1>{escape(report.name)} <small>{report.queries} queries</small></h1>
<table>{_row("th", header)}{"".join(_row("td", row) for row in rows)}</table>
<p class="note">{escape(summary.caption(report))}</p>
<div class="pair">
{_figure(report.main_metric, plots.bars(quality, ".3f"))}
{_figure("Median latency, ms", plots.bars(latency, ".1f"))}
</div>
{"".join(_section(report, pipeline) for pipeline in report.pipelines[1:])}
</html>
"""


def _section(report: Report, pipeline: PipelineReport) -> str:
    baseline = report.pipelines[0].name
    changes = plots.waterfall([*report.changes(pipeline).values()])
    groups = [
        f"<h3>{heading.capitalize()}</h3>"
        + "".join(_example(example, baseline, pipeline.name) for example in examples)
        for heading, examples in summary.examples(report, pipeline)
    ]
    return (
        f"<h2>{escape(pipeline.name)} <small>{escape(summary.outcomes(pipeline))}</small></h2>"
        + _figure(f"{report.main_metric} against {baseline}, for each query", changes)
        + "".join(groups)
    )


def _example(example: Example, baseline: str, pipeline: str) -> str:
    return (
        f'<details><summary><b class="{"won" if example.change > 0 else "lost"}">'
        f"{example.change:+.2f}</b> {escape(example.text)}</summary>"
        f'<div class="pair">{_figure(baseline, _hits(example.before))}'
        f"{_figure(pipeline, _hits(example.after))}</div></details>"
    )


def _hits(hits: list[Listed]) -> str:
    items = [
        f'<li title="{escape(hit.id)}">{escape(hit.title or hit.id)}'
        + ("" if hit.grade is None else f" <mark>grade {hit.grade}</mark>")
        + "</li>"
        for hit in hits
    ]
    return f"<ol>{''.join(items)}</ol>"


def _figure(caption: str, content: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{content}</figure>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
