"""The `es-rerank` command."""

import io
import os
import sys

# A search multiplies small matrices, for which BLAS threads cost more than they save, and spin
# on cores that the model needs. numpy reads this on import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


def main() -> None:
    import typer

    from es_rerank.cli import check, demo, evaluate, learn, report, serve, warm

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A query may not fit the terminal's encoding.
    app = typer.Typer(
        help="Better results from Elasticsearch or OpenSearch: change one URL.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in (serve.serve, check.check, warm.warm, demo.demo):
        app.command()(command)
    app.command("eval")(evaluate.evaluate)
    for later in (report.report, learn.tune, learn.train):
        app.command()(later)
    app(prog_name="es-rerank")
