"""A restricted user on a broker with SASL/SCRAM over TLS, with exactly the ACLs in docs/operations.md."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from tests.support.app import AppHarness
from tests.support.processor import make_stream
from tests.support.secure_broker import ADMIN, PASSWORDS, USER, SecureBroker

OPERATIONS_PAGE = Path(__file__).parents[2] / "docs" / "operations.md"
MODEL_FLAGS = ("--model", "lambda-perceptron")


def read_documented_acls():
    """Return the page's ACL table as (resource, name, operation) tuples."""
    rows = re.findall(
        r"^\| (Topic|Group|Transactional id) \| (.+?) \| (.+?) \|", OPERATIONS_PAGE.read_text("utf-8"), re.MULTILINE
    )
    return [
        (resource.replace(" ", "_"), name, operation)
        for resource, names, operations in rows
        for name in re.findall(r"`(.+?)`", names)
        for operation in operations.replace("DescribeConfigs", "Describe_Configs").split(", ")
    ]


def grant_documented_acls(broker, app, omitted_acl=None):
    broker.create_acls(
        *(
            (resource, name.replace("APP", app), operation)
            for resource, name, operation in read_documented_acls()
            if (name, operation) != omitted_acl
        )
    )


@pytest.fixture(scope="module")
def broker():
    with SecureBroker() as broker:
        yield broker


@pytest.fixture
def flags(broker, app, monkeypatch):
    """The restricted user's flags. The password is passed only through the environment."""
    properties = broker.get_client_properties(USER)
    monkeypatch.setenv("AFSTREAM_KAFKA_SASL_PASSWORD", properties.pop("sasl.password"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    kafka_flags = [f"--kafka={name}={value}" for name, value in properties.items() if name != "bootstrap.servers"]
    return ["--bootstrap", broker.bootstrap, "--app", app, *kafka_flags]


def invoke_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert PASSWORDS[USER] not in result.output
    return result


def create_app_as_admin(broker, name):
    return (
        AppHarness(broker.bootstrap, name, properties=broker.get_client_properties(ADMIN))
        .create_topics(1)
        .send_inputs(*make_stream(300))
    )


def test_topics_that_the_user_may_not_create_are_listed(broker, app, flags):
    grant_documented_acls(broker, app)
    output = invoke_cli("run", *flags, *MODEL_FLAGS, "--until-end").output
    assert len(re.findall(rf"^  {app}\.[a-z-]+: 4 partitions", output, re.MULTILINE)) == 7
    assert re.search(rf"{app}\.state: .*cleanup.policy=compact", output)


def test_the_documented_acls_are_sufficient(broker, app, flags, tmp_path, capfd):
    source_app = create_app_as_admin(broker, app).send_records("features", [make_stream(1)[1][0]])
    target_app = source_app.create_replica("again").create_topics(1)
    grant_documented_acls(broker, app)
    grant_documented_acls(broker, target_app.name)
    assert invoke_cli("run", *flags, *MODEL_FLAGS, "--until-end", "--kafka=debug=security,conf").exit_code == 0
    assert PASSWORDS[USER] not in "".join(capfd.readouterr())
    assert json.loads(invoke_cli("status", *flags, "--json").stdout)["counts"]["learnt"] == 300
    assert invoke_cli("alerts", *flags, "--until-end").exit_code == 0
    assert invoke_cli("model", "export", tmp_path / "file", *flags).exit_code == 0
    assert invoke_cli("model", "import", tmp_path / "file", "--replace", *flags).exit_code == 0
    assert (
        json.loads(invoke_cli("replay", *flags, *MODEL_FLAGS, "--into", target_app.name, "--json").stdout)["events"]
        == 300
    )
    assert target_app.read_values("predictions") == source_app.read_values("predictions")


@pytest.mark.parametrize(
    ("omitted_acl", "cause"),
    [
        (("APP.labels", "Read"), r"may neither describe nor create \S+\.labels"),
        (("APP.state", "Read"), r"lacks Read on \S+\.state"),
        (("APP.alerts", "Write"), r"lacks Write on \S+\.alerts"),
        (("APP", "Read"), "Group authorization failed"),
        (("APP-*", "Write"), "Transactional Id authorization failed"),
    ],
)
def test_a_missing_acl_is_a_one_line_error(broker, app, flags, omitted_acl, cause):
    create_app_as_admin(broker, app)
    grant_documented_acls(broker, app, omitted_acl)
    result = invoke_cli("run", *flags, *MODEL_FLAGS, "--until-end")
    assert result.exit_code == 1
    assert re.fullmatch(rf"Error: .*{cause}.*docs/operations\.md.*", result.output.splitlines()[-1])


def test_a_wrong_password_is_a_one_line_error_without_the_password(flags, monkeypatch):
    monkeypatch.setenv("AFSTREAM_KAFKA_SASL_PASSWORD", "not-the-password")
    (line,) = invoke_cli("run", *flags).output.splitlines()
    assert "Authentication failed" in line
    assert "not-the-password" not in line
