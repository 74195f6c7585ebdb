"""Flower's defaults when Celery's own command starts it."""

import os

import pytest

from orchestrator.settings import Settings
from workers import monitor


@pytest.mark.parametrize(("bind", "has_login"), [("127.0.0.1", False), ("192.0.2.1", True)])
def test_flower_is_read_only_and_has_a_login_beyond_loopback(monkeypatch, bind, has_login):
    monkeypatch.setattr(os, "environ", dict(os.environ))

    monitor.set_defaults(Settings.load(bind=bind))

    assert (os.environ["FLOWER_ADDRESS"], os.environ["FLOWER_READ_ONLY"]) == (bind, "true")
    assert ("FLOWER_BASIC_AUTH" in os.environ) == has_login
