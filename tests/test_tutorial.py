import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def find_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def run_command(line, bootstrap, prefix):
    """Run one of the page's commands on topics that start with `prefix`, and return its output."""
    program, *arguments = shlex.split(line.removeprefix("uv run "))
    command = [*arguments, bootstrap, prefix] if program == "python" else ["-m", "pipeline", *arguments]
    variables = {
        "AFSTREAM_BOOTSTRAP": bootstrap,
        "AFSTREAM_APP": f"{prefix}fraud",
        "AFSTREAM_FEATURES_TOPIC": f"{prefix}transactions",
        "AFSTREAM_LABELS_TOPIC": f"{prefix}chargebacks",
    }
    result = subprocess.run(
        [sys.executable, *command], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.replace(prefix, "")


def test_the_page_shows_the_example_config_file():
    assert find_code_blocks("toml") == [(ROOT / "examples" / "fraud.toml").read_text(encoding="utf-8")]


def test_the_tutorial_flags_fraud(bootstrap, app):
    lines = "".join(find_code_blocks("sh")).splitlines()
    _, check_output, _, flagged_output, status_output = (run_command(line, bootstrap, f"{app}-") for line in lines)
    assert [check_output] == find_code_blocks("text")
    (scored_count, base_rate), (flagged_count, precision) = (
        (int(count.replace(",", "")), float(percentage))
        for count, percentage in re.findall(r"([\d,]+) .* ([\d.]+)%", flagged_output)
    )
    assert 45_000 < scored_count <= 50_000 and 0.015 < flagged_count / scored_count < 0.035
    assert precision > 4 * base_rate
    assert re.search(r"predicted +60,000", status_output)
