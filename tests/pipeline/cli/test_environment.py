import click
import pytest
from click.testing import CliRunner

from pipeline.cli.options import with_settings
from pipeline.schemas.registry import RegistryConfig
from pipeline.settings import ConnectionConfig, TelemetryConfig

DEFAULT_CONFIGS = {"connection": ConnectionConfig(), "registry": RegistryConfig(), "telemetry": TelemetryConfig()}


@click.command()
@with_settings(connection=ConnectionConfig, registry=RegistryConfig, telemetry=TelemetryConfig)
def load_settings(**configs):
    return configs


def load_with_variables(**variables):
    result = CliRunner().invoke(load_settings, env=variables, standalone_mode=False, catch_exceptions=False)
    return result.return_value, result.stderr


@pytest.mark.parametrize(
    ("name", "nearest_name"),
    [
        ("AFSTREAM_LABLE_WAIT", "AFSTREAM_LABEL_WAIT"),
        ("AFSTREAM_label_wait", "AFSTREAM_LABEL_WAIT"),
        ("AFSTREAM_BOOTSTRAP_SERVERS", "AFSTREAM_BOOTSTRAP"),
        ("AFSTREAM_METRIC_PORT", "AFSTREAM_METRICS_PORT"),
        ("AFSTREAM_WEBHOOK_URL", "AFSTREAM_WEBHOOK"),
        ("AFSTREAM_KAFAK_SASL_PASSWORD", "AFSTREAM_KAFKA_SASL_PASSWORD"),
    ],
)
def test_an_unknown_variable_is_reported_with_the_nearest_name_and_without_its_value(name, nearest_name):
    assert load_with_variables(**{name: "hunter2"}) == (
        DEFAULT_CONFIGS,
        f"Warning: {name} is not a setting and is ignored; did you mean {nearest_name}?\n",
    )


@pytest.mark.parametrize("suffix", ["LABEL_WAIT", "WEBHOOK", "ID_FIELD", "ELECTRICITY_URL", "TEST_ANYTHING"])
def test_variables_of_other_commands_and_of_the_tests_are_not_reported(suffix):
    assert load_with_variables(**{f"AFSTREAM_{suffix}": "1"}) == (DEFAULT_CONFIGS, "")


@pytest.mark.parametrize("service", ["AFSTREAM", "AFSTREAM_METRICS", "AFSTREAM_KAFKA", "AFSTREAM_REGISTRY"])
@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_kubernetes_service_links_are_ignored(service, protocol):
    port_prefix, url = f"{service}_PORT_9464_{protocol.upper()}", f"{protocol}://127.0.0.1:9464"
    service_links = {
        f"{service}_SERVICE_HOST": "127.0.0.1",
        f"{service}_SERVICE_PORT": "9464",
        f"{service}_SERVICE_PORT_HTTP_METRICS": "9464",
        f"{service}_PORT": url,
        port_prefix: url,
        f"{port_prefix}_PROTO": protocol,
        f"{port_prefix}_PORT": "9464",
        f"{port_prefix}_ADDR": "127.0.0.1",
    }
    assert load_with_variables(**service_links) == (DEFAULT_CONFIGS, "")


def test_settings_that_resemble_service_links_are_read():
    configs, warnings = load_with_variables(
        AFSTREAM_METRICS_PORT="9464", AFSTREAM_KAFKA_SASL_KERBEROS_SERVICE_NAME="broker"
    )
    assert configs["telemetry"].metrics_port == 9464
    assert configs["connection"].kafka == {"sasl.kerberos.service.name": "broker"}
    assert warnings == ""
