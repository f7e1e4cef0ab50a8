"""A report in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from es_rerank.evaluation import summary
from es_rerank.evaluation.comparison import Listed, Report

_SHOWN_QUERIES = 3
_TEXT_CHARS = 70


def show(report: Report, console: Console) -> None:
    rows = summary.table(report)
    # A narrow terminal would cut figures short. Turned on its side, the table fits.
    if sum(max(map(len, column)) + 3 for column in zip(*rows, strict=True)) > console.width:
        rows = [list(column) for column in zip(*rows, strict=True)]
    columns = [Column(heading, justify="right", overflow="fold") for heading in rows[0][1:]]
    table = Table(rows[0][0], *columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    console.print(f"{_plain(report.name)}: {report.queries} queries\n", style="bold")
    console.print(table)
    console.print(f"\n{summary.caption(report)}", style="dim")

    for pipeline in report.pipelines:
        if pipeline.name == "off":
            continue
        console.print(f"\n{pipeline.name}: {summary.outcomes(pipeline)}", style="bold")
        for heading, examples in summary.examples(report, pipeline):
            console.print(f"  {heading}")
            for example in examples[:_SHOWN_QUERIES]:
                console.print(f"    {example.change:+.2f}  {_plain(example.text)}", soft_wrap=True)
                if not report.is_judged:
                    console.print(f"      first was: {_first(example.before)}", style="dim")
                    console.print(f"      first now: {_first(example.after)}", style="dim")


def _first(hits: list[Listed]) -> str:
    return _plain(hits[0].title or hits[0].id) if hits else ""


def _plain(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(each if each.isprintable() else " " for each in text[:_TEXT_CHARS])
