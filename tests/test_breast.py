"""BrEaST: the real files against their paper's counts, and the download from a local server."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest

import cbmzoo
from cbmzoo_plugins.datasets.breast import Breast
from conftest import real_data


def test_the_real_data_has_the_published_counts():
    report = cbmzoo.check_data(cbmzoo.Data("breast", real_data("breast")))
    assert report.classes == {"benign": 154, "malignant": 98}
    assert (report.groups, report.with_regions, len(report.concepts)) == (252, 252, 11)
    assert not any(report.unknown.values())
    assert report.concepts["Margin_circumscribed"] == {"no": 137, "yes": 115}
    assert report.concepts["Calcifications"] == {"no": 225, "yes": 27}


@pytest.mark.parametrize("inside", ["", "any folder/"])
def test_it_downloads_itself_and_a_wrong_file_leaves_nothing(inside, monkeypatch):
    facts, mirror = Breast().facts(), Path("mirror").absolute()
    mirror.mkdir()
    row = {"Image_filename": "a.png", "Classification": "benign", "Margin": "circumscribed"}
    pd.DataFrame([row]).to_excel(mirror / facts["table"], index=False)
    with zipfile.ZipFile(mirror / facts["source"]["archive"], "w") as archive:
        archive.writestr(f"{inside}a.png", b"image")
        archive.writestr(f"{inside}a_tumor.png", b"mask")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=mirror))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("cbmzoo.data.sources.download.RETRIES", 0)
    url = f"http://127.0.0.1:{server.server_port}"
    try:
        with pytest.raises(cbmzoo.CbmzooError, match="place the files by hand"):
            cbmzoo.fetch("breast", "data", url=url)
        assert not [path for path in Path("data").rglob("*") if path.is_file()]
        sums = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in mirror.iterdir()}
        changed = facts | {"source": facts["source"] | {"sha256": sums}}
        monkeypatch.setattr(Breast, "facts", lambda _: dict(changed))
        folder = cbmzoo.fetch("breast", "data", url=url)
    finally:
        server.shutdown()
        server.server_close()
    assert (folder / facts["images"] / "a_tumor.png").read_bytes() == b"mask"
    assert Breast().is_present(folder)
