"""A stand-in for IBM, with the client led to it and its waits cut short."""

import pytest

from amplearn.backends.ibm.calls import conclude_scripts
from tests.backends.ibm.children import QUICK, Children
from tests.backends.ibm.stand_in import StandIn


@pytest.fixture
def ibm(tmp_path, monkeypatch):
    server = StandIn()
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    for name, value in QUICK.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data" / name)
    monkeypatch.chdir(tmp_path)
    yield server
    conclude_scripts()
    server.shutdown()
    server.server_close()


@pytest.fixture
def children(ibm, tmp_path):
    started = Children(ibm.environment(), tmp_path)
    yield started
    started.kill_all()
