"""The review page in a real browser, with real key presses and double clicks."""

import http.client
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import cbmzoo
from cbmzoo.review import server
from cbmzoo.review.session import MOST_UPLOAD_BYTES
from conftest import edit_table, read_rows

ODD = "<b>{{x}}${1+1}</b>"
LONG = "Squamous cell carcinoma, keratinizing, with a name that needs several lines of a row"
SEROUS = "Serous cystadenocarcinoma"


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not program:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def run(quick, small, tmp_path_factory):
    data = cbmzoo.Data(
        "demo", shutil.copytree(small.data_dir, tmp_path_factory.mktemp("odd") / "data")
    )
    names = {"red": ODD, "brown": SEROUS, "black": LONG, "": ""}
    edit_table(data, lambda rows: [row | {"colour": names[row["colour"]]} for row in rows])
    return quick("ar", data)


def address_of(process):
    pattern = r"(?<=Open )http://(127\.0\.0\.1):(\d+)(/\w+/)"
    while not (found := re.search(pattern, process.errors.read_text())):
        assert process.is_alive(), process.errors.read_text()
        time.sleep(0.05)
    return found


@pytest.fixture
def process(apart, run):
    return apart("serve", run.folder, "--review", "review", "--reviewer", "A", wait=False)


@pytest.fixture
def page(browser, process):
    page, address, strays = (
        browser.new_page(viewport={"width": 1280, "height": 720}),
        address_of(process)[0],
        [],
    )
    page.on("pageerror", strays.append)
    page.on("request", lambda r: r.url.startswith((address, "blob:")) or strays.append(r.url))
    page.goto(address)
    expect(page.locator("#label")).to_be_visible()
    yield page
    page.close()
    assert not strays


@pytest.fixture
def saved(page, run):
    def read():
        expect(page.locator("main")).to_have_attribute("data-waiting", "0")
        return [case.corrections for case in cbmzoo.Review("review", run.model.schema).checked()]

    return read


def button(page, concept, kind):
    return page.locator(f'.row[data-name="{concept}"] .{kind}')


def places(page):
    return [one.bounding_box() for one in page.locator(".row button").all()]


def test_a_double_click_acts_once_and_no_row_moves(page, saved):
    before, shape = places(page), button(page, "shape", "shown").inner_text()
    button(page, "shape", "confirm").dblclick(delay=60)
    button(page, "size", "confirm").click()
    assert list(*saved()) == ["shape", "size"]
    button(page, "size", "clear").dblclick(delay=60)
    assert saved() == [{"shape": shape}]
    for state in (LONG, ODD):
        button(page, "colour", "state").dblclick(delay=60)
        page.get_by_role("option", name=state).dblclick(delay=60)
        assert (saved(), places(page)) == ([{"shape": shape, "colour": state}], before)
    page.locator("#undo").dblclick(delay=60)
    assert saved() == [{"shape": shape, "colour": LONG}]


def test_arrows_and_typing_save_nothing_until_enter(page, saved, run):
    button(page, "colour", "state").focus()
    for key in ["ArrowDown", "ArrowUp", "ArrowRight", "ArrowLeft", "Enter", "ArrowDown", "Escape"]:
        page.keyboard.press(key)
    for typed in ["", "S", "carcinoma zzz", "adenocarcinoma"]:
        for key in [*(typed or ["Enter"]), "Enter", "Escape"]:
            page.keyboard.press(key)
    page.keyboard.type("Squamous")
    assert saved() == []
    page.keyboard.press("Enter")
    assert saved() == [{"colour": LONG}]
    (case,) = cbmzoo.Review("review", run.model.schema).checked()
    (said,) = run.model.predict(case.image, case.corrections)
    shown = {
        row.locator("th").inner_text(): row.locator(".now").inner_text()
        for row in page.locator("#diagnosis tr").all()
    }
    assert shown == {name: f"{p:.1%}" for name, p in said.probabilities.items()}


def test_a_whole_case_by_keyboard_and_then_the_next(page, saved, run):
    for key in ["ArrowDown", "ArrowRight", *["Enter", "ArrowDown"] * 4, "Enter", "Delete"]:
        page.keyboard.press(key)
    assert list(*saved()) == run.model.schema.names[:4]
    page.keyboard.press("Control+z")
    page.keyboard.press("PageDown")
    expect(page.locator("#place")).to_have_value("2")
    assert (list(*saved()), page.locator(".row.checked").count()) == (run.model.schema.names, 0)
    page.reload()
    expect(page.locator("#place")).to_have_value("2")


def test_no_answer_lands_on_a_case_that_has_not_been_seen(page, saved):
    page.locator("#place").fill("7")
    button(page, "shape", "confirm").click()
    assert len(saved()) == 1
    expect(page.locator("#place")).to_have_value("1")
    expect(page.locator(".row.checked")).to_have_count(1)
    held = []
    page.route(re.compile("/image/"), lambda route: held.append(route))
    page.locator("#next").click()
    button(page, "size", "confirm").click()
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    assert [list(case) for case in saved()] == [["shape"]]


@pytest.mark.parametrize("size", [(768, 1024), (1024, 768)])
def test_on_a_tablet_everything_is_in_reach_and_whole(page, size):
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    button(page, "colour", "state").click()
    page.get_by_role("option", name=LONG).click()
    expect(button(page, "colour", "shown")).to_have_text(LONG)
    assert button(page, "colour", "state").evaluate(
        "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    )
    button(page, "dots", "confirm").click()
    Path("broken.png").write_bytes(b"no picture")
    page.locator("#file").set_input_files("broken.png")
    expect(page.get_by_role("alert")).to_contain_text("Cannot use broken.png")
    for part in (
        page.get_by_role("alert"),
        page.locator("#image"),
        button(page, "dots", "confirm"),
    ):
        expect(part).to_be_in_viewport(ratio=0.99)


def test_maps_similar_cases_uploads_and_the_export(page, saved, process):
    assert "synthetic-" not in page.content()
    button(page, "dots", "map").click()
    expect(page.locator("#caption")).to_contain_text("Hiding it moves")
    assert page.locator("#heat").bounding_box() == page.locator("#image").bounding_box()
    page.locator("#show-similar").click()
    expect(page.locator(".similar img")).to_have_count(6)
    page.keyboard.press("Escape")
    with Path("huge.png").open("wb") as file:
        file.truncate(MOST_UPLOAD_BYTES + 1)
    page.locator("#file").set_input_files("huge.png")
    expect(page.get_by_role("alert")).to_contain_text("100 MiB")
    Image.new("RGB", (80, 50), "white").save("blank.png")
    page.locator("#file").set_input_files("blank.png")
    expect(page.locator("#diagnosis > :first-child")).to_contain_text("is unlike those")
    button(page, "Your own diagnosis", "state").click()
    page.get_by_role("option", name="benign").click()
    with page.expect_download() as download:
        page.locator("#export").click()
    assert [(r["name"], r["label"]) for r in read_rows(download.value.path())] == [
        ("blank.png", "benign")
    ]
    expect(page.locator("pre").first).to_contain_text("cbmzoo retrain /")
    page.keyboard.press("Escape")
    process.terminate()
    assert process.outcome().code == 0
    button(page, "dots", "confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")


def request(found, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(found[1], int(found[2]))
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_without_the_secret_there_is_only_a_page_that_says_where_it_is(process):
    found = address_of(process)
    status, plain = request(found, "/")
    assert (status, b"printed in its terminal" in plain) == (200, True)
    for path in ["/cases", "/page.js", f"{found[3][:-2]}/cases", f"/x{found[3]}cases"]:
        assert request(found, path) == (404, plain)
    assert request(found, f"{found[3]}cases")[0] == 200
    assert request(found, f"{found[3]}cases", Host="elsewhere.example")[0] == 400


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
    found = address_of(process)
    for name, kind in {"page.js": "javascript", "page.css": "css", "": "html"}.items():
        connection = http.client.HTTPConnection(found[1], int(found[2]))
        connection.request("GET", found[3] + name)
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
    found = address_of(process)
    Image.new("RGB", (80, 50)).save("mine.png")
    assert (
        request(found, f"{found[3]}upload?name=mine.png", "POST", Path("mine.png").read_bytes())[0]
        == 200
    )
    assert len(list(temporary.glob("cbmzoo-uploads-*"))) == len(list(temporary.rglob("*.png"))) == 1
    os.kill(process.pid, ending)
    deadline = time.monotonic() + 20
    while any(temporary.glob("cbmzoo-uploads-*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
