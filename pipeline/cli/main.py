"""The `afstream` command. A subcommand's module is imported only when it runs, to keep --help fast."""

import atexit
import gc
import importlib
import os
from typing import Any

import click

from operators.errors import UserError
from pipeline.reporting.terminal.text import escape_control_characters

COMMANDS = {
    "demo": "Run the whole pipeline on a local broker, with a live dashboard.",
    "broker": "Run a local Apache Kafka on loopback.",
    "topics": "Create an app's topics.",
    "produce": "Send a source's features and labels.",
    "check": "Sample the input topics, and report configuration problems.",
    "run": "Run one member of the consumer group.",
    "replay": "Run an app's history through a new model, into another app.",
    "status": "Show a consumer group's workers, lag and counts.",
    "watch": "Show a running app live.",
    "alerts": "Follow the alert topic, or deliver it to a webhook.",
    "dead-letters": "Show rejected records by reason, and resend corrected ones.",
    "evaluate": "Score models on a source, with no broker.",
    "model": "Export, show and import models.",
    "reproduce": "Regenerate the λ-perceptron paper's tables and figures as one page.",
}
_SECRET_FLAGS = ("--kafka", "--registry", "--schema-registry", "--webhook")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        _tune_interpreter()
        return importlib.import_module(f"pipeline.cli.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        has_secret_flag = any(argument.startswith(_SECRET_FLAGS) for argument in ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # In `--kafka sasl.password VALUE`, the extra argument that click would quote is the secret.
            if has_secret_flag and "extra argument" in error.message:
                message = "Got an unexpected extra argument. Write properties as name=value, and quote spaces."
                raise click.UsageError(message, error.ctx) from None
            raise
        except BrokenPipeError:
            raise
        except (UserError, OSError) as error:
            raise click.ClickException("\n".join(map(escape_control_characters, str(error).split("\n")))) from None


def _tune_interpreter() -> None:
    # The kernels are single-threaded, and idle BLAS threads would busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Records are short-lived and acyclic, so collections at the default threshold are wasted work.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="afstream")
def main() -> None:
    """Online classification on Kafka, for populations that drift and labels that arrive late."""
