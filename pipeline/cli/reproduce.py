"""`afstream reproduce`: the papers' tables and figures as one page."""

import os
from pathlib import Path

import click

from operators.errors import UserError
from pipeline.cli.files import FILE_SOURCES
from pipeline.cli.options import EXISTING_FILE, OUTPUT_FILE, json_option
from pipeline.reporting.terminal.terminal import create_progress_bar, print_json
from pipeline.reporting.terminal.text import escape_control_characters
from pipeline.reproduce.columns import create_real_columns, create_simulated_columns
from pipeline.reproduce.reproduction import render_report, run_reproduction
from pipeline.reproduce.scoring import RunPlan
from pipeline.reproduce.tables import serialize_result
from producers.source import Source

DEFAULT_RUN_COUNT, QUICK_RUN_COUNT = 100, 3


@click.command()
@click.option("--quick", is_flag=True, help=f"{QUICK_RUN_COUNT} runs per cell.")
@click.option("--runs", type=click.IntRange(2, 1000), help=f"Runs per cell.  [default: {DEFAULT_RUN_COUNT}]")
@click.option("--electricity", type=EXISTING_FILE, help="The electricity data.  [default: downloaded once]")
@click.option("--fx", type=EXISTING_FILE, multiple=True, help="A currency pair's prices, for Table 9. Repeatable.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory whose electricity/ and fx/ hold those files.",
)
@click.option(
    "--output", "-o", type=OUTPUT_FILE, default="reproduction.html", show_default=True, help="The page to write."
)
@json_option
def command(
    quick: bool,
    runs: int | None,
    electricity: Path | None,
    fx: tuple[Path, ...],
    data: Path | None,
    output: Path,
    as_json: bool,
) -> None:
    """Regenerate the λ-perceptron paper's tables and figures, ours beside the paper's, as one HTML page."""
    if data:
        electricity_files, fx_files = _list_files(data / "electricity"), _list_files(data / "fx")
        if not electricity_files and not fx_files:
            raise UserError(f"{data} has no files in electricity/ or fx/. Use --electricity and --fx.")
        electricity, fx = electricity or next(iter(electricity_files), None), fx or fx_files
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise UserError(f"Cannot write {output}: its directory is missing or read-only. Choose another --output.")
    if output.exists() and any(output.samefile(path) for path in (electricity, *fx) if path):
        raise UserError(f"{output} is one of the data files. Choose another --output.")
    omissions = [] if fx else ["Table 9 was not run. Give it price files with --fx."]
    electricity_source = _open_electricity(electricity, omissions)
    fx_sources = [_open_source("fx", "--paper", "--", str(path)) for path in fx]
    columns = create_real_columns(electricity_source, fx_sources) + create_simulated_columns()
    for omission in omissions:
        click.echo(escape_control_characters(omission), err=True)
    run_plan = RunPlan(runs or (QUICK_RUN_COUNT if quick else DEFAULT_RUN_COUNT))
    with create_progress_bar() as progress:
        task = progress.add_task(f"Columns and figures, {run_plan.run_count} runs per cell")
        reproduction = run_reproduction(
            columns, run_plan, lambda completed, total: progress.update(task, completed=completed, total=total)
        )
    output.write_text(render_report(reproduction, omissions), encoding="utf-8")
    if as_json:
        tables = {name: list(map(serialize_result, results)) for name, results in reproduction.tables.items()}
        print_json({"page": str(output), "runs": run_plan.run_count, "omissions": omissions, "tables": tables})
    else:
        click.echo(f"Wrote {click.format_filename(output)}")


def _list_files(directory: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in directory.glob("[!.]*") if path.is_file()))


def _open_source(name: str, *arguments: str) -> Source:
    """Open a source with the defaults of `produce`."""
    source = next(source for source in FILE_SOURCES if source.name == name)
    return source.main(arguments, standalone_mode=False)


def _open_electricity(file: Path | None, omissions: list[str]) -> Source | None:
    if file:
        return _open_source("electricity", "--", str(file))
    try:
        return _open_source("electricity")
    except UserError as error:
        omissions.append(f"Table 6 lacks its Electricity column; give --electricity. {error}")
        return None
