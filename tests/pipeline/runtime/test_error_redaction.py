"""Errors that arise after the clients were created quote no secret."""

import logging

import pytest
from confluent_kafka import KafkaError, KafkaException

from operators.errors import UserError
from pipeline.runtime.task_runner import TaskRunner
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from tests.support.app import AppHarness

SECRET = "zq81-Xv77-kk40"


@pytest.mark.parametrize("code", [KafkaError._BAD_MSG, KafkaError._AUTHENTICATION])
def test_recovery_log_and_fatal_error_are_redacted(bootstrap, app, monkeypatch, caplog, code):
    def raise_error(_):
        raise KafkaException(KafkaError(code, f"rejected {SECRET}"))

    monkeypatch.setattr(TaskRunner, "run_once", raise_error)
    monkeypatch.setattr(logging.getLogger("afstream"), "propagate", True)
    with pytest.raises(UserError, match=r"rejected \[secret\]"):
        AppHarness(bootstrap, app, properties={"sasl.password": SECRET}).create_topics(1).run_worker()
    causes = {record.cause for record in caplog.records if record.msg == "recovering"}
    assert causes == ({"rejected [secret]"} if code == KafkaError._BAD_MSG else set())


def test_invalid_numeric_registry_property_is_not_quoted():
    config = RegistryConfig(schema_registry="http://127.0.0.1", registry={"timeout": f"3\t{SECRET}"})
    with pytest.raises(UserError, match=r"^bad Schema Registry setting: timeout must be a number$"):
        create_framed_decoder(config)
