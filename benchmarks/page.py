"""How long an answer takes on the review page, from the click to the new diagnosis.

    python benchmarks/page.py MODEL... [--screenshot FILE]

It needs the `test` extra, Chromium on PATH, and the models' data.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from statistics import median

from playwright.sync_api import Page, sync_playwright
from timing import CBMZOO

CLICK = """async (button) => {
  const started = performance.now();
  button.click();
  const main = document.querySelector("main");
  while (main.dataset.waiting !== "0") await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""


def measure(page: Page, model: str, screenshot: str | None) -> None:
    page.wait_for_selector("#label")
    buttons = page.locator(".confirm:visible").all()[:10] + [page.locator("#undo")] * 5
    times = [button.evaluate(CLICK) for button in buttons]
    print(f"{model}: {median(times):.0f} ms, and at most {max(times):.0f} (the aim: under 200)")
    if screenshot:
        page.locator(".map:visible").last.click()
        page.get_by_text("Hiding it").wait_for()
        page.screenshot(path=screenshot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--screenshot")
    given = parser.parse_args()
    for model in given.models:
        with tempfile.TemporaryDirectory() as review, sync_playwright() as playwright:
            command = [*CBMZOO, "serve", model, "--review", review, "--reviewer", "A"]
            server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            try:
                found = (re.search(r"http://127\S+", line) for line in server.stderr)
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                page.goto(next(filter(None, found))[0])
                measure(page, model, given.screenshot)
            finally:
                server.terminate()
                server.wait()
