"""The review page's server: who can reach it, and how it ends."""

import http.client
import os
import signal
import time
from pathlib import Path

import pytest
from PIL import Image

from cbmzoo.review import server
from reviewing import address_of


def request(address, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(address[1], int(address[2]))
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_without_the_secret_there_is_only_a_page_that_says_where_it_is(apart, runs):
    address = address_of(apart("serve", runs["standard"].folder, "--review", "review", wait=False))
    status, plain = request(address, "/")
    assert (status, b"printed in its terminal" in plain) == (200, True)
    for path in ["/cases", "/page.js", f"{address[3][:-2]}/cases", f"/x{address[3]}cases"]:
        assert request(address, path) == (404, plain)
    assert request(address, f"{address[3]}cases")[0] == 200
    assert request(address, f"{address[3]}cases", Host="elsewhere.example")[0] == 400


def test_without_the_extra_it_says_what_to_install(command, monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda _: None)
    assert "pip install '.[serve]'" in command("serve", "anything").err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_in_a_notebook_on_windows_until_it_is_stopped(apart, runs, ending):
    source = f"""
import asyncio, logging, mimetypes, signal, cbmzoo
logging.basicConfig(level="INFO")
signal.signal(signal.SIGINT, signal.default_int_handler)
for suffix in (".js", ".css", ".html"):
    mimetypes.add_type("text/plain", suffix)  # As some registries have it.
async def cell():
    cbmzoo.serve({str(runs["standard"].folder)!r}, review="review")
asyncio.new_event_loop().run_until_complete(cell())
print("stopped", signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
"""
    process = apart(source=source, wait=False)
    address = address_of(process)
    for name, kind in {"page.js": "javascript", "page.css": "css", "": "html"}.items():
        connection = http.client.HTTPConnection(address[1], int(address[2]))
        connection.request("GET", address[3] + name)
        assert connection.getresponse().headers.get_content_type() == f"text/{kind}"
    os.kill(process.pid, ending)
    assert process.outcome().out.split() == ["stopped", "True"]


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_uploads_go_however_it_ends(apart, runs, ending):
    temporary = Path("temporary").absolute()
    (temporary / "cbmzoo-uploads-abandoned").mkdir(parents=True)
    (temporary / "cbmzoo-uploads-abandoned" / ".in-use").touch()
    source = (
        f"import tempfile, cbmzoo.cli\ntempfile.tempdir = {str(temporary)!r}\n"
        f"cbmzoo.cli.main(['serve', {str(runs['standard'].folder)!r}])"
    )
    process = apart(source=source, wait=False)
    address = address_of(process)
    Image.new("RGB", (80, 50)).save("mine.png")
    image = Path("mine.png").read_bytes()
    assert request(address, f"{address[3]}upload?name=mine.png", "POST", image)[0] == 200
    assert len(list(temporary.glob("cbmzoo-uploads-*"))) == len(list(temporary.rglob("*.png"))) == 1
    os.kill(process.pid, ending)
    deadline = time.monotonic() + 20
    while any(temporary.glob("cbmzoo-uploads-*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
