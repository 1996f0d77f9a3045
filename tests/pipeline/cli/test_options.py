import click
import pytest
from click.testing import CliRunner

from operators.config import ModelConfig
from operators.errors import UserError
from pipeline.cli.main import COMMANDS, main
from pipeline.cli.options import with_settings
from pipeline.kafka import clients
from pipeline.settings import ConnectionConfig


@click.command()
@with_settings(connection=ConnectionConfig, model_config=ModelConfig)
def load_settings(connection, model_config):
    return connection, model_config


@pytest.fixture
def write_config(tmp_path):
    def write_file(text):
        (tmp_path / "app.toml").write_text(text)
        return ["--config", str(tmp_path / "app.toml")]

    return write_file


def test_precedence_is_flag_then_variable_then_file(write_config, monkeypatch):
    monkeypatch.setenv("AFSTREAM_APP", "variable")
    monkeypatch.setenv("AFSTREAM_LABEL_WAIT", "2d")
    config_flags = write_config(
        'app = "file"\nlabel_wait = "1d"\nmodel = "qda"\nscale = false\ndefault-label = 0\nid-field = "x"'
    )
    connection, model_config = load_settings.main([*config_flags, "--app", "flag"], standalone_mode=False)
    assert connection.app == "flag"
    assert model_config == ModelConfig(model=("qda",), scale=False, label_wait="2d", default_label="0")


def test_client_properties_are_merged_from_flags_variables_and_file(write_config, monkeypatch):
    monkeypatch.setenv("AFSTREAM_KAFKA_SASL_PASSWORD", "a=b c")
    config_flags = write_config('[kafka]\nsasl.username = "u"\n"enable.ssl.certificate.verification" = true')
    connection, _ = load_settings.main([*config_flags, "--kafka", "linger.ms=1"], standalone_mode=False)
    assert connection.kafka == {
        "sasl.username": "u",
        "enable.ssl.certificate.verification": "true",
        "sasl.password": "a=b c",
        "linger.ms": "1",
    }
    assert "a=b" not in repr(connection)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label-wiat = '1d'", "did you mean label-wait"),
        ("label-wait = 7", "not a duration"),
        ("default-label = 0", "default-label needs label-wait"),
        ("signal-every = 0", "signal-every: Expected"),
        ("threshold = 0.5", "need positive-class"),
        ("app = ", "is not TOML"),
    ],
)
def test_an_invalid_config_file_is_reported(write_config, text, message):
    with pytest.raises(UserError, match=message):
        load_settings.main(write_config(text), standalone_mode=False)


@pytest.mark.parametrize(("name", "message"), [("isolation.level", "exactly-once"), ("no.such", "No such")])
def test_a_reserved_or_unknown_client_property_is_rejected_by_name(name, message):
    with pytest.raises(UserError, match=message) as error:
        clients.create_consumer(ConnectionConfig(kafka={name: "x"}))
    assert name in str(error.value)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert "Usage:" in CliRunner().invoke(main, [command, "--help"], catch_exceptions=False).output
