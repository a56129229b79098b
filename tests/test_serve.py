"""The review: its store, what the page does, and the page itself in a real browser."""

import http.client
import os
import re
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import cbmzoo
from cbmzoo.data.source import locate
from cbmzoo.review import server
from cbmzoo.review.session import MOST_UPLOAD_BYTES, ReviewSession, Tab
from conftest import edit_table, read_rows


def session_of(run):
    return ReviewSession(run.model, run.split.test, cbmzoo.Review("review", run.model.schema))


def act(session, tab, action, **details):
    return session.act(tab, action, {"case": tab.case and tab.case.key} | details)


def test_cases_come_least_certain_first(runs):
    session, tab, certainty = session_of(runs["coop"]), Tab(), []
    for place in range(len(runs["coop"].split.test)):
        act(session, tab, "go", place=place)
        certainty.append(max(session.model.predict(tab.case.image)[0].probabilities.values()))
    assert certainty == pytest.approx(sorted(certainty), abs=1e-6)


def test_correct_undo_and_reset_are_saved_at_once_without_encoding_again(
    runs, pictures, monkeypatch
):
    session, tab = session_of(runs["ar"]), Tab()
    act(session, tab, "upload", path=pictures[0])
    monkeypatch.setattr(session.model.network.backbone, "forward", None)
    for action, details, expected in [
        ("set", {"concept": 2, "value": 2}, {"colour": "red"}),
        ("set", {"concept": 3, "value": 0}, {"colour": "red", "size": "large"}),
        ("clear", {"concept": 2}, {"size": "large"}),
        ("reset", {}, {}),
        ("undo", {}, {"size": "large"}),
        ("undo", {}, {"colour": "red", "size": "large"}),
        ("set", {"concept": 0, "value": 0, "case": "another"}, {"colour": "red", "size": "large"}),
    ]:
        act(session, tab, action, **details)
        assert tab.case.corrections == expected
        assert (
            cbmzoo.Review("review", session.model.schema).open(pictures[0]).corrections == expected
        )


def test_two_tabs_on_one_image_neither_mix_nor_lose_corrections(runs, pictures):
    session, tabs = session_of(runs["coop"]), [Tab(), Tab()]
    for tab in tabs:
        act(session, tab, "upload", path=pictures[0])
    for concept, tab in enumerate(tabs):
        act(session, tab, "set", concept=concept, value=0)
    assert [list(tab.case.corrections) for tab in tabs] == [["shape"], ["border"]]
    assert list(session.review.open(pictures[0]).corrections) == ["shape", "border"]


def test_an_export_trains_and_holds_only_what_was_checked(runs, command, pictures):
    run, tab = runs["coop"], Tab()
    session = session_of(run)
    for place in range(len(run.split.test)):
        act(session, tab, "go", place=place)
        act(session, tab, "set", concept=2, value=place % 3)
    upload = next(path for path in pictures if path not in run.split.test.images)
    act(session, tab, "upload", path=shutil.copy(upload, "upload.png"))
    act(session, tab, "set", concept=0, value=1)
    Path("upload.png").unlink()
    first = session.review.export()
    assert (first.unlabelled, read_rows(first.table)[-1]["label"]) == (1, "")
    act(session, tab, "label", value=0)
    second = session.review.export()
    cases = locate(second.description).cases()
    assert (first.table.is_file(), second.unlabelled) == (True, 0)
    assert (cases.concepts >= 0).sum(0).tolist() == [1, 0, len(run.split.test), 0, 0]
    assert len(set(cases.groups)) == len(set(run.split.test.groups)) + 1
    assert (
        command(
            "train", "cbm", "--dataset", second.description, "--recipe", "demo", "--epochs", 1
        ).code
        == 0
    )


def test_a_standard_model_says_that_it_has_no_concepts(runs):
    view = act(session_of(runs["standard"]), Tab(), "go", place=0)
    assert "has no concepts" in view
    assert "<select" not in view


def test_without_gradio_it_says_what_to_install(command, monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda _: None)
    assert "pip install '.[serve]'" in command("serve", "anything").err


@pytest.fixture
def browser():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def address_of(process):
    while not (
        found := re.search(r"(?<=Open )http://(127\.0\.0\.1):(\d+)", process.errors.read_text())
    ):
        assert process.is_alive(), process.errors.read_text()
        time.sleep(0.1)
    return found


def test_the_page_in_a_browser(browser, apart, quick, editable, command, pictures):
    odd = "<b>{{x}}${1+1}</b>"
    edit_table(
        editable, lambda rows: [r | {"colour": r["colour"].replace("red", odd)} for r in rows]
    )
    run, requested = quick("ar", editable), []
    process = apart(
        "serve", run.folder, "--review", "review", wait=False, GRADIO_SERVER_NAME="0.0.0.0"
    )
    found = address_of(process)

    def new_tab():
        page = browser.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(found[0])
        expect(page.locator("#label")).to_be_visible(timeout=60_000)
        return page

    def upload(page, path):
        page.locator("input[type=file]").set_input_files(path)

    def shown(page):
        rows = page.locator("#diagnosis tbody tr").all()
        return {row.locator("th").inner_text(): row.locator(".now").inner_text() for row in rows}

    def predicted(*flags):
        (result,) = command("predict", run.folder, pictures[0], *flags, "--json").json
        return {name: f"{p:.1%}" for name, p in result["probabilities"].items()}

    expect.set_options(timeout=20_000)
    page, other = new_tab(), new_tab()
    for tab in (page, other):
        upload(tab, pictures[0])
        expect(tab.locator("#diagnosis")).to_contain_text(pictures[0].name)
    page.get_by_label("colour", exact=True).select_option(label=odd)
    expect(page.locator("#checked")).to_contain_text(odd)
    assert shown(page) == predicted("--correct", f"colour={odd}") != predicted()
    (corrected,) = run.model.predict(pictures[0], {"colour": odd})
    for name, states in corrected.concepts.items():
        chosen = page.get_by_label(name, exact=True).locator("option:checked")
        expect(chosen).to_have_text(max(states, key=states.get))

    Path("broken.png").write_bytes(pictures[0].read_bytes()[:200])
    upload(other, "broken.png")
    expect(other.get_by_role("status").filter(has_text="Cannot use broken.png")).to_be_visible()
    assert shown(other) == predicted()
    with Path("huge.png").open("wb") as file:
        file.truncate(MOST_UPLOAD_BYTES + 1)
    upload(page, "huge.png")
    expect(page.get_by_text(re.compile("size", re.I)).filter(has_text="100").first).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#checked")).to_have_count(0)
    assert shown(page) == predicted()
    assert [url for url in requested if not url.startswith((found[0], "data:", "blob:"))] == []

    def status(path, **headers):
        connection = http.client.HTTPConnection(found[1], int(found[2]))
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    for path in [run.folder / "split.csv", Path("review/review.json").absolute(), pictures[1]]:
        assert status(f"/gradio_api/file={path}") == 403
    assert (status("/"), status("/", Host="elsewhere.example")) == (200, 400)
    process.terminate()
    assert process.outcome().code == 0


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_it_starts_beside_a_proxy_and_uploads_go_however_it_ends(apart, runs, pictures, ending):
    temporary = Path("temporary").absolute()
    (temporary / "cbmzoo-uploads-abandoned").mkdir(parents=True)
    (temporary / "cbmzoo-uploads-abandoned" / ".in-use").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        settings = {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        source = (
            f"import tempfile, cbmzoo.cli\ntempfile.tempdir = {str(temporary)!r}\n"
            f"cbmzoo.cli.main(['serve', {str(runs['coop'].folder)!r}])"
        )
        process = apart(source=source, wait=False, **settings)
        found = address_of(process)
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="mine.png"\r\n\r\n'
    connection = http.client.HTTPConnection(found[1], int(found[2]))
    body, kind = head + pictures[0].read_bytes() + b"\r\n--x--", "multipart/form-data; boundary=x"
    connection.request("POST", "/gradio_api/upload", body, {"Content-Type": kind})
    assert connection.getresponse().status == 200
    assert len(list(temporary.glob("cbmzoo-uploads-*"))) == len(list(temporary.rglob("*.png"))) == 1
    os.kill(process.pid, ending)
    deadline = time.monotonic() + 20
    while any(temporary.glob("cbmzoo-uploads-*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(temporary.rglob("*.png"))
