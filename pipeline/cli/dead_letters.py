"""`afstream dead-letters`: summarize, export and resend dead letters."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from operators.errors import UserError
from pipeline.cli.options import EXISTING_FILE, json_option, with_settings
from pipeline.downstream.dead_letters import DeadLetter, ReasonSummary, read_dead_letters, resend_corrections
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import TextTable, print_json, print_tables
from pipeline.settings import ConnectionConfig


@click.command("dead-letters")
@click.option("--reason", help="Select only dead letters with this reason.")
@click.option(
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write them to this new JSON Lines file, for correction.",
)
@click.option("--resend", "resend_path", type=EXISTING_FILE, help="Resend this file's corrected records.")
@click.option("--unchanged", is_flag=True, help="With --resend, also send the uncorrected records.")
@with_settings(connection=ConnectionConfig)
@json_option
def command(
    reason: str | None,
    output_path: Path | None,
    resend_path: Path | None,
    unchanged: bool,
    connection: ConnectionConfig,
    as_json: bool,
) -> None:
    """Show rejected records by reason, or resend corrected ones to their input topics."""
    if resend_path and output_path:
        raise UserError("--output writes a file and --resend reads one: pass only one of them")
    if unchanged and not resend_path:
        raise UserError("--unchanged requires --resend FILE")
    with clients.translate_kafka_errors():
        if not resend_path:
            selected = (record for record in read_dead_letters(connection) if reason in (None, record.reason))
            _print_summaries(_tee_to_file(selected, output_path) if output_path else selected, as_json)
            return
        counts = resend_corrections(connection, resend_path, reason, unchanged)
    if as_json:
        print_json(counts)
    else:
        click.echo(f"Resent: {counts['sent']:,}. Skipped as uncorrected or not selected: {counts['left']:,}.")


def _tee_to_file(dead_letters: Iterable[DeadLetter], path: Path) -> Iterator[DeadLetter]:
    if path.exists():
        raise UserError(f"{path} exists, and may contain corrections: set --output to a new path")
    with path.open("xb") as file:
        try:
            for dead_letter in dead_letters:
                file.write(dead_letter.encode_json_line())
                yield dead_letter
        except BaseException:
            path.unlink()
            raise


def _print_summaries(dead_letters: Iterable[DeadLetter], as_json: bool) -> None:
    summaries: dict[str, ReasonSummary] = defaultdict(ReasonSummary)
    for dead_letter in dead_letters:
        summaries[dead_letter.reason].add_dead_letter(dead_letter)
    total_count = sum(summary.count for summary in summaries.values())
    if as_json:
        print_json({"total": total_count, "reasons": summaries})
        return
    tables = (
        TextTable(
            f"{reason}: {summary.count:,}",
            ("topic", "partition", "offset", "for example"),
            [(row.topic, str(row.partition), str(row.offset), row.detail) for row in summary.examples],
            text_columns=True,
        )
        for reason, summary in sorted(summaries.items(), key=lambda item: -item[1].count)
    )
    print_tables(f"Dead letters: {total_count:,}", tables)
