"""No fragment of a secret appears in an error, a log or a repr."""

import pytest
from click.testing import CliRunner

from operators.errors import UserError
from pipeline.cli.main import main
from pipeline.downstream.alerts import AlertConsumerConfig
from pipeline.kafka import clients
from pipeline.redaction import redact_secrets
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from pipeline.settings import ConnectionConfig

SECRET = "zq7Xw9Kv3Jy5"
OAUTH_PROPERTIES = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "OAUTHBEARER",
    "enable.sasl.oauthbearer.unsecure.jwt": "true",
}


def assert_no_fragment(text):
    fragments = (SECRET[start : start + 3] for start in range(len(SECRET) - 2))
    assert [fragment for fragment in fragments if fragment in text] == [], text


@pytest.mark.parametrize(
    "oauth_config",
    [
        f"principal=user secret={SECRET}",
        f"principal=user lifeSeconds={SECRET[:4]}",
        f'principal=user"{SECRET}',
        f"principal=user secret={SECRET * 100}",
    ],
    ids=["suffix", "short token", "quoted token", "truncated"],
)
def test_a_fragment_quoted_by_librdkafka_is_redacted(oauth_config, bootstrap):
    properties = OAUTH_PROPERTIES | {"sasl.oauthbearer.config": oauth_config}
    with pytest.raises(UserError, match=r"sasl\.oauthbearer\.config.*\[secret\]") as error:
        clients.create_admin_client(ConnectionConfig(bootstrap=bootstrap, kafka=properties))
    assert_no_fragment(str(error.value))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--kafka", f"security.protocol=SASL_SSL,sasl.password={SECRET}"], "security.protocol"),
        (["--kafka", f"sasl.password:{SECRET}=="], "takes name=value"),
        (["--kafka", "sasl.password", SECRET], "extra argument"),
        (["--kafka", f"sasl.password={SECRET}\udcff"], "is not UTF-8"),
    ],
)
def test_a_malformed_property_is_not_echoed(arguments, expected_message, bootstrap):
    result = CliRunner().invoke(main, ["status", "--bootstrap", bootstrap, *arguments], catch_exceptions=False)
    assert expected_message in result.stderr
    assert_no_fragment(result.output)


@pytest.mark.parametrize("properties", [{"debug": "all"}, {"log_level": "7", "linger.ms": "1"}])
def test_the_librdkafka_log_is_never_printed(properties, bootstrap, capfd):
    # A consumer logs a warning for linger.ms, which is a producer property.
    consumer = clients.create_consumer(ConnectionConfig(bootstrap=bootstrap, kafka=properties))
    consumer.list_topics(timeout=30)
    consumer.close()
    assert "rdkafka#" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("userinfo", "properties"),
    [
        (f"user:{SECRET},x@", {}),
        (f"user:[{SECRET}]@", {}),
        ("", {"basic.auth.user.info": SECRET}),
        ("", {"timeout": f"3 basic.auth.user.info=user:{SECRET}"}),
    ],
)
def test_invalid_registry_credentials_are_not_echoed(userinfo, properties):
    config = RegistryConfig(schema_registry=f"http://{userinfo}127.0.0.1", registry=properties)
    with pytest.raises(UserError) as error:
        create_framed_decoder(config)
    assert_no_fragment(str(error.value))


def test_config_reprs_omit_secrets():
    url = f"http://user:{SECRET}@127.0.0.1/{SECRET}"
    assert_no_fragment(repr(ConnectionConfig(kafka={"sasl.password": SECRET})))
    assert_no_fragment(repr(RegistryConfig(schema_registry=url, registry={"bearer.auth.token": SECRET})))
    assert_no_fragment(repr(AlertConsumerConfig(webhook=url)))


def test_property_names_and_other_values_are_not_redacted():
    properties = {"sasl.password": "my-password", "sasl.mechanism": "SCRAM-SHA-256", "ssl.key.password": ""}
    message = "sasl.password is invalid for SCRAM-SHA-256"
    assert redact_secrets(message, properties) == message
