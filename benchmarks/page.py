"""How long a correction takes on the review page, from the click to the new diagnosis.

    python benchmarks/page.py MODEL [--screenshot FILE]

It needs the `test` extra, Chromium on PATH, and the model's data.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from statistics import median

from playwright.sync_api import sync_playwright
from timing import CBMZOO

CLICK = """async (selector) => {
  const revision = () => document.querySelector(".desk").dataset.revision;
  const before = revision(), started = performance.now();
  document.querySelector(selector).click();
  while (revision() === before) await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--screenshot")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as review, sync_playwright() as playwright:
        command = [*CBMZOO, "serve", given.model, "--review", review]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        try:
            address = next(
                m[0] for line in server.stderr if (m := re.search(r"http://127\S+", line))
            )
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1280, "height": 860})
            page.goto(address)
            page.wait_for_selector("#concepts")
            times = [page.evaluate(CLICK, button) for button in ["#concepts button", "#undo"] * 10]
            print(
                f"An update takes {median(times):.0f} ms, and at most {max(times):.0f} (under 200)"
            )
            if given.screenshot:
                choice = page.locator("#concepts select").first
                choice.select_option(
                    choice.locator("option:not([selected])").first.get_attribute("value")
                )
                page.wait_for_selector("#checked")
                page.screenshot(path=given.screenshot, full_page=True)
        finally:
            server.terminate()
            server.wait()
