"""Annotate, retrain and serve again, in each browser.

Selenium drives them, because Playwright cannot drive a released Firefox.
"""

import os

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import cbmzoo
from cohort import make_cohort, table, train
from reviewing import CHROMIUM, address_of, program

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
]


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program(*CHROMIUM)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*CHROMIUM_FLAGS, "--no-sandbox"] if is_root else CHROMIUM_FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox", "firefox-esr")
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


@pytest.fixture(params=[chromium, firefox])
def browser(request):
    with request.param() as driver:
        driver.set_window_size(1280, 800)
        yield driver


def number_of_open_case(browser):
    """Waits until the page has nothing left to do."""
    ready = 'main[data-waiting="0"] #image:not([hidden])'
    WebDriverWait(browser, 30, 0.05).until(lambda _: browser.find_element(By.CSS_SELECTOR, ready))
    return int(browser.find_element(By.ID, "place").get_property("value"))


def test_the_cases_that_were_annotated_are_trained_on_and_new_ones_follow(browser, apart, command):
    rows = make_cohort(30, 1, patient=lambda p: f"P{p}")
    for row in rows[10:]:
        row["shape"] = ""
    first = train(table(rows), "coop", out="runs/first")
    annotate = ["--annotate", "--reviewer"]
    browser.get(address_of(apart("serve", first.folder, *annotate, "A", "--blind", wait=False))[0])
    number_of_open_case(browser)
    ActionChains(browser).send_keys(Keys.DOWN).perform()
    for number, state in enumerate(["round", "oval", "round"], 1):
        assert number_of_open_case(browser) == number
        ActionChains(browser).send_keys(state[:2], Keys.ENTER, Keys.PAGE_DOWN).perform()
    assert number_of_open_case(browser) == 4
    answers = cbmzoo.open_review(first.model).checked()
    assert [case.corrections["shape"] for case in answers] == ["round", "oval", "round"]

    retrained = command("retrain", first.folder, "--out", "runs/second")
    assert (retrained.code, "answers for 3 training cases" in retrained.err) == (0, True)
    browser.get(address_of(apart("serve", "runs/second", *annotate, "B", wait=False))[0])
    assert number_of_open_case(browser) > 3
    browser.find_element(By.CSS_SELECTOR, ".confirm").click()
    number_of_open_case(browser)
    browser.find_element(By.ID, "show-cases").click()
    number_of_open_case(browser)
    listed = [item.get_property("textContent") for item in browser.find_elements(By.TAG_NAME, "li")]
    assert listed[0].endswith("Finished.")
    assert sorted(text[:19] for text in listed[-3:]) == [f"Case {n} retrained on" for n in "123"]
    scores = command("review", "runs/second", "--json").json["reviewers"]
    assert [(name, reviewer["cases"], reviewer["blind"]) for name, reviewer in scores.items()] == [
        ("A", 3, 3),
        ("B", 1, 0),
    ]
