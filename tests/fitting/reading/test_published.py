"""Downloads, from a loopback server that has the repositories' paths."""

import dataclasses
import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

from amplearn.agents.choice import get_model
from amplearn.core.errors import AmplearnError
from amplearn.fitting.reading import published, read_fits, read_trials
from tests.fitting.reading.samples import saved


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "mirror")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(root=tmp_path / "mirror", host=f"http://127.0.0.1:{server.server_port}", asked=asked)
        server.shutdown()


@pytest.fixture
def toy(mirror, monkeypatch):
    files = {"a.csv": ("far/a.csv", hashlib.sha256(b"whole").hexdigest())}
    monkeypatch.setitem(published.DATA_SETS, "toy", published.DataSet("Someone (2000).", "owner/name/abc", files))
    return saved(mirror.root, b"whole", "owner/name/abc/far/a.csv")


def test_a_second_fetch_only_checks(amplearn, tmp_path, mirror, toy):
    for _ in range(2):
        status, out, _ = amplearn("data", "fetch", "toy", "--host", mirror.host)
        assert (status, mirror.asked) == (0, ["/owner/name/abc/far/a.csv"])
        assert "Cite Someone (2000)." in out
    assert (tmp_path / "data/toy/a.csv").read_text() == "whole"
    assert (tmp_path / "data/toy/CITATION.txt").read_text() == "Someone (2000).\n"


def test_a_bad_download_is_not_kept(tmp_path, mirror, toy):
    toy.write_text("who")
    with pytest.raises(AmplearnError, match="does not match its checksum"):
        published.fetch("toy", tmp_path, host=mirror.host)
    toy.unlink()
    with pytest.raises(AmplearnError, match="HTTP 404"):
        published.fetch("toy", tmp_path, host=mirror.host)
    assert [path.name for path in (tmp_path / "toy").iterdir()] == ["CITATION.txt"]


@pytest.mark.usefixtures("toy")
def test_an_edited_file_is_not_overwritten(tmp_path, mirror):
    edited = saved(tmp_path, "my notes", "toy/a.csv")
    with pytest.raises(AmplearnError, match="left as it is"):
        published.fetch("toy", tmp_path, host=mirror.host)
    assert edited.read_text() == "my notes"


def serve(mirror, real_data, name):
    data = published.DATA_SETS[name]
    for place, (source, _) in data.files.items():
        saved(mirror.root / data.commit, (real_data / name / place).read_bytes(), source)
    return data


def test_the_checksums_are_those_of_the_real_files(real_data, tmp_path, mirror):
    serve(mirror, real_data, "steingroever2015")
    paths = published.fetch("steingroever2015", tmp_path, host=mirror.host)
    assert read_trials(paths[0])["subject"].nunique() == 15
    for table, (_, checksum) in published.DATA_SETS["li2020"].fits.items():
        assert published.digest(read_fits(real_data / "li2020" / f"{table}_published_fits.csv")) == checksum


def test_published_fits_become_a_table(real_data, tmp_path, mirror, monkeypatch):
    data = serve(mirror, real_data, "li2020")
    monkeypatch.setitem(
        published.DATA_SETS, "li2020", dataclasses.replace(data, fits={"controls": data.fits["controls"]})
    )
    known = read_fits(real_data / "li2020/controls_published_fits.csv")
    folder = mirror.root / data.commit / "FitData"
    folder.mkdir()
    for model, rows in known.groupby("model"):
        variables = {"finalmle": rows[["log_likelihood"]].to_numpy(), "finalpar": get_model(model).array(rows)}
        savemat(folder / f"{published.MODELS[model]}_con_result.mat", variables)
    assert {"QSPP_con_result.mat", "VPPDecayTIC_con_result.mat"} < {path.name for path in folder.iterdir()}

    published.fetch("li2020", tmp_path, host=mirror.host)
    path = tmp_path / "li2020/controls_published_fits.csv"
    fits = read_fits(path)
    assert fits.drop(columns="reproducible").equals(known[fits.columns].drop(columns="reproducible"))
    assert np.all(fits["reproducible"] <= known["reproducible"])
    assert fits["reproducible"].mean() > 0.98
    assert read_trials(tmp_path / "li2020/smokers.csv").equals(read_trials(real_data / "li2020/smokers.csv"))

    path.unlink()
    shutil.copy(folder / "EVLDecayTIC_con_result.mat", folder / "EVLDeltaTIC_con_result.mat")
    with pytest.raises(AmplearnError, match="do not match their checksum"):
        published.fetch("li2020", tmp_path, host=mirror.host)
    assert not path.exists()
