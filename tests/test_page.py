"""The review page in a real browser, with real key presses, taps and double clicks."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import cbmzoo
from cbmzoo.review.session import MAX_UPLOAD_BYTES
from conftest import edit_table, read_rows
from lesions import make_lesions
from reviewing import CHROMIUM, address_of, program

ODD = "<b>{{x}}${1+1}</b>"
LONG = "Squamous cell carcinoma, keratinizing, with a name that needs several lines of a row"
SEROUS = "Serous cystadenocarcinoma"
OWN = "Your own diagnosis"
WINDOW = {"width": 1366, "height": 720}
WITH_MASKS = Path(__file__).parent / "released" / "0.2.0" / "run"
BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const broken = [], range = new Range();
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\p{L}+/gu)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = program(*CHROMIUM)
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def run(quick, small, tmp_path_factory):
    data = cbmzoo.Data(
        "demo", shutil.copytree(small.data_dir, tmp_path_factory.mktemp("odd") / "data")
    )
    names = {"red": ODD, "brown": SEROUS, "black": LONG, "": ""}
    edit_table(data, lambda rows: [row | {"colour": names[row["colour"]]} for row in rows])
    return quick("ar", data)


@pytest.fixture
def process(apart, run):
    return apart("serve", run.folder, "--review", "review", "--reviewer", "A", wait=False)


@pytest.fixture
def open_tab(browser):
    """Opens the address of a server's process. No tab may have an error, or ask another host."""
    context, addresses, strays = browser.new_context(viewport=WINDOW, has_touch=True), ["blob:"], []

    def open_tab(process, page=None):
        addresses.append(address_of(process)[0])
        if page is None:
            page = context.new_page()
            page.on("pageerror", lambda error: strays.append(error))
            page.on("request", lambda r: r.url.startswith((*addresses,)) or strays.append(r.url))
        page.goto(addresses[-1])
        expect(page.locator("#image")).to_be_visible()
        return idle(page)

    yield open_tab
    context.close()
    assert not strays


@pytest.fixture
def page(open_tab, process):
    return open_tab(process)


@pytest.fixture
def saved(page, run):
    def read():
        idle(page)
        return [case.corrections for case in cbmzoo.Review("review", run.model.schema).checked()]

    return read


def idle(page):
    expect(page.locator("main")).to_have_attribute("data-waiting", "0")
    return page


def choose(page, name, state):
    button(page, name, "state").click()
    page.get_by_role("option", name=state).click()


def hold(page, pattern):
    """Holds back the next request to such an address, until the result is called."""
    held = []
    page.route(re.compile(pattern), lambda route: held.append(route), times=1)

    def release():
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()

    return release


def overlap(first, second):
    a, b = first.bounding_box(), second.bounding_box()
    return all(
        a[start] < b[start] + b[size] and b[start] < a[start] + a[size]
        for start, size in [("x", "width"), ("y", "height")]
    )


def button(page, concept, kind):
    return page.locator(f'.row[data-name="{concept}"] .{kind}')


def places(page):
    return [element.bounding_box() for element in page.locator(".row button").all()]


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
    (prediction,) = run.model.predict(case.image, case.corrections)
    shown = {
        row.locator("th").inner_text(): row.locator(".now").inner_text()
        for row in page.locator("#diagnosis tr").all()
    }
    assert shown == {name: f"{p:.1%}" for name, p in prediction.probabilities.items()}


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
    release = hold(page, "/image/")
    page.locator("#next").click()
    button(page, "size", "confirm").click()
    release()
    assert [list(case) for case in saved()] == [["shape"]]

    # Letters are kept for the case that is on its way. Enter waits until that is on the screen.
    release = hold(page, "/image/")
    button(page, "colour", "state").focus()
    for key in ["PageDown", *"ser", "Enter"]:
        page.keyboard.press(key)
    release()
    assert (len(saved()), page.locator("#search").input_value()) == (1, "ser")
    page.keyboard.press("Enter")
    assert (saved()[1], page.locator("#place").input_value()) == ({"colour": SEROUS}, "3")


def test_no_key_saves_a_row_that_is_off_the_screen(page, saved):
    page.set_viewport_size({"width": 1024, "height": 400})
    confirm = button(page, "dots", "confirm")
    confirm.focus()
    page.keyboard.press("PageDown")
    expect(idle(page).locator("#place")).to_have_value("2")
    expect(confirm).to_be_in_viewport(ratio=0.99)
    page.locator("#concepts").evaluate("list => list.scrollTop = 0")
    page.keyboard.press("Enter")
    assert saved() == []
    page.keyboard.press("Enter")
    assert list(*saved()) == ["dots"]


def test_no_second_tap_saves_what_has_come_under_the_finger(page, saved):
    def tap_twice(element):
        box = element.bounding_box()
        for _ in range(2):
            # Each counts as a first click, as it does when they are slow.
            page.mouse.click(box["x"] + 30, box["y"] + box["height"] / 2)

    for width, height in [(1366, 720), (1024, 400), (768, 1024)]:
        page.set_viewport_size({"width": width, "height": height})
        for state in page.locator(".state").all():
            state.scroll_into_view_if_needed()
            tap_twice(state)
            assert not overlap(state, page.locator("#picker"))
            page.keyboard.press("Escape")
    assert saved() == []
    page.set_viewport_size(WINDOW)
    button(page, "shape", "state").click()
    tap_twice(page.get_by_role("option", name="round"))
    assert saved() == [{"shape": "round"}]


def test_an_answer_shows_while_it_is_saved_and_confirm_cannot_replace_it(page, saved):
    other = next(s for s in [LONG, SEROUS] if s != button(page, "colour", "shown").inner_text())
    release = hold(page, "/case/")
    choose(page, "colour", other)
    expect(button(page, "colour", "shown")).to_have_text(other)
    expect(button(page, "colour", "remarks")).to_have_text("Saving…")
    button(page, "colour", "confirm").click(force=True)
    release()
    assert saved() == [{"colour": other}]

    # An answer whose reply was lost is not prediction to be unsaved.
    page.route(re.compile("/case/"), lambda route: (route.fetch(), route.abort()), times=1)
    choose(page, "size", "large")
    assert saved() == [{"colour": other, "size": "large"}]
    expect(page.get_by_role("alert")).to_be_hidden()
    # Those that wait their turn outlast a reload.
    hold(page, "/case/")
    for name in ("shape", "border", "dots"):
        button(page, name, "confirm").click()
    page.reload()
    expect(page.get_by_role("button", name="Try again")).to_have_count(3)


def test_a_failed_answer_stays_until_it_is_saved_even_after_a_restart(
    page, process, apart, run, open_tab, saved
):
    for name, state in [("colour", SEROUS), ("size", "large")]:
        page.route(re.compile("/case/"), lambda route: route.abort(), times=1)
        choose(page, name, state)
        idle(page)
    for key in ["PageDown", "Escape"]:
        page.keyboard.press(key)
    choose(idle(page), "size", "small")
    assert saved() == [{"size": "small"}]
    expect(page.locator("#unsaved .notice")).to_contain_text([f"Case 1, colour: {SEROUS}", "large"])
    page.get_by_role("button", name="Discard").last.click()

    page.locator("#reviewer").click()
    page.keyboard.type("Somebody else\n")
    expect(page.locator("#reviewer")).to_have_text("Reviewer: Somebody else")
    expect(page.get_by_role("alert")).to_be_hidden()
    port = address_of(process)[2]
    process.terminate()
    process.outcome()
    options = ["--review", "review", "--reviewer", "A", "--port", port]
    open_tab(apart("serve", run.folder, *options, wait=False), page)
    expect(page.locator("#reviewer")).to_have_text("Reviewer: A")
    page.get_by_role("button", name="Try again").click()
    assert saved() == [{"size": "small"}, {"colour": SEROUS}]
    expect(page.get_by_role("alert")).to_be_hidden()


def draw_box(page, start, end):
    page.locator("#draw").click()
    image = page.locator("#image").bounding_box()
    for share, action in [(start, page.mouse.down), (end, page.mouse.up)]:
        page.mouse.move(image["x"] + share * image["width"], image["y"] + share * image["height"])
        action()
    idle(page)


def test_two_tabs_replace_neither_diagnosis_nor_box_and_the_risk_is_one_bar(apart, open_tab):
    make_lesions()
    process = apart("serve", WITH_MASKS, "--review", "review", wait=False)
    first, second, third = (open_tab(process) for _ in range(3))
    review = cbmzoo.Review("review", (model := cbmzoo.load(WITH_MASKS)).schema)
    choose(first, OWN, "benign")
    draw_box(first, 0.25, 0.5)
    choose(second, OWN, "malignant")
    draw_box(third, 0.5, 0.75)
    for page in (second, third):
        page.keyboard.press("PageDown")
        expect(idle(page).get_by_role("alert")).to_contain_text("another tab has changed it")
    assert [(c.diagnosis, c.boxes) for c in review.checked()] == [("benign", {0: (8, 8, 16, 16)})]

    third.get_by_role("button", name="Save mine").click()
    expect(idle(third).get_by_role("alert")).to_be_hidden()
    # The first tab draws the new box as soon as it shows the numbers for it.
    with first.expect_request(re.compile("/outline/")):
        button(first, "echo", "confirm").click()
    idle(first)
    (case,) = review.checked()
    assert case.boxes == {0: (16, 16, 24, 24)}
    (prediction,) = model.predict(
        case.image, case.corrections, mask=case.boxes[0], given=case.info.given
    )
    risk, threshold = prediction.probabilities["malignant"], prediction.threshold["malignant"]
    expect(first.locator("#risk .now")).to_have_text(f"{risk:.1%}")
    bar, fill, mark = (
        first.locator(f"#risk .{n}").bounding_box() for n in ("bar", "fill", "threshold")
    )
    drawn = [fill["width"], mark["x"] + mark["width"] / 2 - bar["x"]]
    assert drawn == pytest.approx([risk * bar["width"], threshold * bar["width"]], abs=1)


def test_a_blind_page_warns_of_the_record_and_describes_only_what_it_has(apart, run, open_tab):
    page = open_tab(apart("serve", run.folder, "--review", "review", "--blind", wait=False))
    page.locator("#show-help").click()
    assert not re.search("effect|map|confirm", page.locator("#drawer").text_content())
    page.keyboard.press("Escape")
    page.locator("#show-record").click()
    page.keyboard.press("Enter")
    choose(page, "size", "large")
    assert "synthetic-" not in idle(page).content()
    page.locator("#show-record").click()
    page.get_by_role("button", name="Show it").click()
    expect(page.locator("#drawer")).to_contain_text("Recorded diagnosis")
    page.keyboard.press("Escape")
    expect(page.locator("#diagnosis")).to_contain_text("not blind")
    choose(page, "dots", "absent")
    with page.expect_download() as download:
        page.locator("#export").click()
    rows = read_rows(download.value.path())
    assert [(row["question"], row["blind"]) for row in rows] == [("size", "yes"), ("dots", "no")]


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
    for part in ("#stage", "#undo", "#concepts"):
        assert not overlap(page.get_by_role("alert"), page.locator(part))
    choose(page, "colour", SEROUS)
    assert idle(page).evaluate(BROKEN_WORDS) == []


def test_maps_similar_cases_uploads_and_the_export(page, saved, process):
    assert "synthetic-" not in page.content()
    button(page, "dots", "map").click()
    expect(page.locator("#caption")).to_contain_text("Hiding it moves")
    assert page.locator("#heat").bounding_box() == page.locator("#image").bounding_box()
    expect(page.locator("#heat-key")).to_be_visible()
    assert not overlap(page.locator("#caption"), page.locator("#stage"))
    page.locator("#show-similar").click()
    expect(page.locator(".similar img")).to_have_count(6)
    small = (similar := page.locator(".similar img").first).bounding_box()["width"]
    similar.click()
    assert similar.bounding_box()["width"] > 3 * small
    page.keyboard.press("Escape")
    with Path("huge.png").open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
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

    page.locator("#show-cases").click()
    page.get_by_role("button", name="Uploaded: 1").click()
    expect(page.locator(".cases li")).to_contain_text(["Case 25 uploadedLacks shape, border"])
    expect(page.locator(".cases img")).to_have_js_property("naturalWidth", 80)
    page.get_by_role("button", name="Remove case 25").click()
    page.locator(".warned").click()
    expect(page.locator("#progress")).to_have_text("1 of 24 · 0 reviewed")
    assert (saved(), list(Path("review/images").iterdir())) == ([], [])
    process.terminate()
    assert process.outcome().code == 0
    button(page, "dots", "confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
