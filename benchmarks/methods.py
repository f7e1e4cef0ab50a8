"""Every ranking method on every collection: `python -m benchmarks.methods COLLECTION...`.

Runs `es-rerank eval`, and prints each collection's main metric as a Markdown table.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

import msgspec

from benchmarks.harness import COMMAND
from es_rerank.evaluation.comparison import Report
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.settings import load_settings

METHODS = Path(__file__).with_name("methods.toml")


def run_of_ranks(folder: Path, scratch: Path) -> list[str]:
    """AMBIENT gives each document's query and rank, and no score. This makes a run of them."""
    documents = [json.loads(line) for line in (folder / "corpus.jsonl").read_bytes().splitlines()]
    if "topic" not in documents[0]:
        return []
    lines = [
        f"{d['topic']} Q0 {d['_id']} {d['rank']} {1 / math.log2(int(d['rank']) + 1)} original\n"
        for d in documents
    ]
    (scratch / "ranks.run").write_text("".join(lines))
    return ["--run", str(scratch / "ranks.run")]


def evaluate(folder: Path, options: list[str]) -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "report.json")
        files = ["--config", str(METHODS), "--json", str(output)]
        command = [*COMMAND, "eval", str(folder), *files, *run_of_ranks(folder, Path(scratch))]
        subprocess.run(command + options, check=True, stdout=subprocess.DEVNULL)
        return msgspec.json.decode(output.read_bytes(), type=Report)


def main() -> None:
    everything = dict.fromkeys(["off", *BUILT_IN, *load_settings(METHODS, {}).pipelines])
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to eval.")
    parser.add_argument("collections", nargs="+", type=Path, help="folders in BEIR's layout")
    parser.add_argument("--pipelines", default=",".join(everything))
    arguments, passed_on = parser.parse_known_args()
    options = ["--pipelines", arguments.pipelines, *passed_on]
    reports = [evaluate(folder, options) for folder in arguments.collections]

    print(f"| pipeline | {' | '.join(report.name for report in reports)} | median ms |")
    print("|---" * (len(reports) + 2) + "|")
    for results in zip(*(report.pipelines for report in reports), strict=True):
        means = (f"{next(iter(result.means.values())):.4f}" for result in results)
        print(f"| {results[0].name} | {' | '.join(means)} | {results[0].median_ms:.0f} |")


if __name__ == "__main__":
    main()
