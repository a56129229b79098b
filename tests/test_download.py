"""The TIL download, against a server on this machine and an archive in the publisher's layout."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.sources import download
from cbmzoo_plugins.datasets.til import Til
from conftest import TIL_TABLE

INSIDE = "Datascope-abc/examples/TilApp/"
FILES = {
    TIL_TABLE: b"image\nimages/b.png\nimages/a.png\n",
    "images/a.png": b"first map",
    "images/b.png": bytes(range(256)) * 50,
}


def archive(files, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, target in links:
            link = tarfile.TarInfo(INSIDE + name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        named = {INSIDE + name: data for name, data in files.items()} | {"Datascope-abc/x.js": b""}
        for name, data in named.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def server(monkeypatch):
    """Serves `server.content`. The first `server.cuts` replies stop half way."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            web.requests += 1
            self.send_response(200 if web.content else 404)
            self.send_header("Content-Length", str(len(web.content)))
            self.end_headers()
            cut = web.requests <= web.cuts
            self.wfile.write(web.content[: len(web.content) // 2] if cut else web.content)

        def log_message(self, *_):
            pass

    web = HTTPServer(("127.0.0.1", 0), Handler)
    web.content, web.requests, web.cuts = archive(FILES | {"images/unlisted.png": b"?"}), 0, 0
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()}
    maps = json.dumps([[name, hashes[name]] for name in ["images/a.png", "images/b.png"]])
    source = {
        "url": f"http://127.0.0.1:{web.server_port}/til.tar.gz",
        "table_sha256": hashes[TIL_TABLE],
        "maps_sha256": hashlib.sha256(maps.encode()).hexdigest(),
    }
    facts = Til().facts()
    facts["source"] |= source
    monkeypatch.setattr(Til, "facts", lambda _: dict(facts))
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
    yield web
    web.shutdown()
    web.server_close()


def test_only_the_listed_files_are_kept_and_nothing_is_fetched_twice(server, command):
    first = command("data", "fetch", "til", "--data-dir", "til", "--json")
    assert files_in(first.json["folder"]) == FILES
    assert "100%" in first.err
    assert command("data", "fetch", "til", "--data-dir", "til").code == 0
    assert server.requests == 1


def test_a_dropped_connection_is_tried_again(server):
    server.cuts = 1
    assert files_in(cbmzoo.fetch("til", "til")) == FILES


def test_a_failed_download_says_what_to_do_and_the_next_try_works(server, command):
    server.cuts = download.RETRIES + 1
    failed = command("train", "coop", "--dataset", "til", "--data-dir", "til")
    assert failed.code == 1
    for advice in ["by hand", str(Path("til", TIL_TABLE).absolute()), "--dataset demo"]:
        assert advice in failed.err
    assert files_in("til") == {}
    assert files_in(cbmzoo.fetch("til", "til")) == FILES


def test_what_a_killed_download_left_is_cleared_or_completed(server):
    for name in [
        "til/.download/files/images/b.png",
        "til/.download/til.tar.gz",
        "til/images/a.png",
    ]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(FILES["images/a.png"])
    assert files_in(cbmzoo.fetch("til", "til")) == FILES


def test_files_that_the_user_placed_are_never_replaced(server):
    Path("til/data").mkdir(parents=True)
    Path("til", TIL_TABLE).write_bytes(b"my own table")
    assert files_in(cbmzoo.fetch("til", "til")) == FILES | {TIL_TABLE: b"my own table"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive(FILES | {"images/a.png": b"altered"}), "maps in the archive are not"),
        (
            archive({name: FILES[name] for name in [TIL_TABLE, "images/a.png"]}),
            "maps in the archive",
        ),
        (archive(FILES | {TIL_TABLE: b"image\nimages/a.png\n"}), "table in the archive is not"),
        (archive(FILES)[:200], "download failed"),
        (b"<html>Please sign in</html>", "download failed"),
        (b"", "404"),
        (archive({"../../../escaped": b"!"} | FILES), "outside the destination"),
    ],
    ids=range(7),
)
def test_wrong_content_is_refused_and_leaves_nothing(server, tmp_path, content, cause):
    server.content = content
    with pytest.raises(CbmzooError, match=cause):
        cbmzoo.fetch("til", "til")
    assert files_in(tmp_path) == {}


def test_a_link_in_the_archive_is_not_followed(server, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    server.content = archive(FILES, links=[("images", str(tmp_path / "elsewhere"))])
    assert files_in(cbmzoo.fetch("til", "til")) == FILES
    assert files_in("elsewhere") == {}


def test_an_archive_that_unpacks_to_too_much_is_refused(server, monkeypatch):
    monkeypatch.setattr(download, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(CbmzooError, match="far larger"):
        cbmzoo.fetch("til", "til")
