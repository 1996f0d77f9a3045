"""Runs the documented examples and commands, and checks the documented flags, defaults and links."""

import itertools
import re
import shlex
import socket
import sys
from pathlib import Path

import click
import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

import operators.classifiers
from operators.classifiers import registry
from operators.model import Model
from pipeline.cli.main import main
from pipeline.telemetry.metrics import WorkerMetrics
from pipeline.telemetry.stats import WorkerStats
from tests.operators.classifiers import test_conformance

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
PARSE_ONLY_COMMANDS = ("demo", "reproduce")
"""Too slow to run here, and tested separately."""
TERMINATING_FLAGS = {"run": "--until-end", "alerts": "--until-end", "watch": "--once"}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def find_commands(page):
    """Return each command's arguments. Variable assignments are dropped, so that no webhook is called."""
    return [
        shlex.split(match[1], comments=True)
        for line in "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
        if (match := re.match(r"(?:\w+=\S+ )*(?:uv run )?afstream ([^|>&]*)", line))
    ]


def collect_flags(command):
    context = click.Context(command)
    flags = {flag for option in command.get_params(context) for flag in (*option.opts, *option.secondary_opts)}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            flags |= collect_flags(command.get_command(context, name))
    return flags


@pytest.fixture
def input_files(tmp_path, monkeypatch):
    """Change to a directory with the files that the documented commands read."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    times = np.datetime64("2025-03-01T00:00") + np.arange(600) * np.timedelta64(10, "m")
    rows = (f"{time},{x:.3f},{int(x > 1)}" for time, x in zip(times, rng.normal(size=600), strict=True))
    table = "\n".join(["time,amount,fraud", *rows])
    Path("payments.csv").write_text(table)
    Path("bike.csv").write_text(table)
    Path("history.csv").write_text(re.sub(r"(?m)^(?=\d)", "merchant-17,", f"merchant,{table}"))
    for pair in ("EURUSD", "EURJPY"):
        prices = 1 + rng.normal(size=600).cumsum() / 1000
        Path(f"{pair}.csv").write_text("\n".join(["time,close", *map("{},{:.5f}".format, times, prices, strict=True)]))
    Path("electricity.arff").touch()


def parse_arguments(arguments):
    command, remaining = main, list(arguments)
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), remaining.pop(0))
    command.make_context(arguments[0], remaining)


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page) and "tutorial" not in page])
def test_commands_run_in_order(page, bootstrap, app):
    """Run against an app with existing history. The tutorial is tested separately."""

    def invoke_cli(*arguments, app_name=app):
        settings = {"AFSTREAM_BOOTSTRAP": bootstrap, "AFSTREAM_APP": app_name}
        result = CliRunner().invoke(main, arguments, env=settings, catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join(arguments)}\n{result.output}"

    if any("--app" in arguments for arguments in find_commands(page)):
        invoke_cli("produce", "table", "history.csv", "--time", "time", "--key", "merchant", "--partitions", "8")
        has_challenger = any(each[0] == "run" and "--model" in each for each in find_commands(page))
        invoke_cli("run", "--until-end", *["--model", "auto", "--model", "logistic"] * has_challenger)
    Path("fraud.toml").write_text(f'app = "{app}"')
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])

    for arguments in find_commands(page):
        overrides = {"--bootstrap": bootstrap, "--app": app, "--metrics-port": port}
        overrides |= {"--into": f"{app}-trial", "--group": f"{app}-pager"}
        command = [overrides.get(flag, value) for flag, value in itertools.pairwise([None, *arguments])]
        if command[0] in PARSE_ONLY_COMMANDS:
            parse_arguments(command)
        elif command[0] == "produce":
            invoke_cli(*command, "--speed", "1e9", app_name=f"{app}-other")
        else:
            invoke_cli(*command, *TERMINATING_FLAGS.get(command[0], "").split())


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(find_code_blocks(page, "python")), page, "exec"), {"__name__": "example"})


def test_the_example_classifier_conforms(tmp_path, monkeypatch, request):
    (source,) = find_code_blocks("docs/architecture.md", "py")
    (tmp_path / "centroid.py").write_text(source, "utf-8")
    monkeypatch.setattr(operators.classifiers, "__path__", [*operators.classifiers.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "__file__", str(tmp_path / "registry.py"))
    monkeypatch.setattr(registry, "list_names", registry.list_names.__wrapped__)
    request.addfinalizer(lambda: sys.modules.pop("operators.classifiers.centroid", None))
    for name, test in vars(test_conformance).items():
        if name.startswith("test_"):
            cases = dict(mark.args for mark in getattr(test, "pytestmark", []))
            for values in itertools.product(*cases.values()):
                test("centroid", **dict(zip(cases, values, strict=True)))


@pytest.mark.parametrize("page", PAGES)
def test_scripts_and_files_exist(page):
    modules = re.findall(r"python -m ([\w.]+)", PAGES[page])
    paths = re.findall(r"\b(?:benchmarks|deploy|examples|tests)/[\w/.-]*\w", PAGES[page])
    for path in [*paths, *(module.replace(".", "/") for module in modules)]:
        assert (ROOT / path).exists() or (ROOT / f"{path}.py").exists(), path


def test_flags_in_the_text_exist():
    """The benchmarks page is excluded, because it documents the flags of scripts."""
    text = "".join(text for page, text in PAGES.items() if "benchmarks" not in page)
    assert set(re.findall(r"`(--[a-z-]+)", text)) - collect_flags(main) == set()


def test_the_forgetting_defaults_match_the_code():
    table = PAGES["docs/models.md"].split("| Forgetting")[1].split("\n\n")[0]
    heading, _, *rows = (line.split("|") for line in f"|{table}".splitlines())
    for row in rows:
        for models, cell in zip(heading[2:6], row[2:6], strict=True):
            for name in re.findall(r"`(.+?)`", models):
                default = msgspec.to_builtins(Model.parse(name).options).get(row[1].strip(" `"), "")
                documented = cell.removesuffix("(off) ").strip(" `")
                assert (documented if isinstance(default, str) else float(documented)) == default, (name, row[1])


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES["README.md"])) == PAGES.keys() - {"README.md"}


def test_the_operations_page_lists_every_metric():
    stats = WorkerStats(signal_means={"error": 0.0, "lambda": 0.0, "memory": 0.0})
    metric_names = {family.name + "_total" * (family.type == "counter") for family in WorkerMetrics(stats).collect()}
    assert set(re.findall(r"`(afstream_\w+)`", PAGES["docs/operations.md"])) == metric_names
