import html
import json
import os
import re
import subprocess
from dataclasses import replace

from gemmtune.cli.main import main
from gemmtune.gemm import Solution
from gemmtune.journal.records import Failed, SearchSummary
from tests.exports.journals import tuned, write_journal
from tests.journal.records import BAD_GPU, quarantined
from tests.support import needs, shape

MARKUP = '<img src=x onerror="alert(1)"> & $title'
# Appended to the page, since the browser can only be asked for what the page has become.
_READER = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
const orderBy = (column) => {
  document.querySelectorAll("#shapes button")[column].click();
  return texts("#shapes td:first-child").join(" ");
};
document.title = JSON.stringify({
  orders: [orderBy(0), orderBy(0), orderBy(6), orderBy(6)],
  heights: [...document.querySelectorAll("circle")].map((e) => -e.getBoundingClientRect().top),
  layers: texts("figcaption"),
  devices: texts("#devices td:nth-child(4)"),
  evidence: texts(".fault"),
  failures: texts("#failures td"),
  foreign: document.querySelectorAll("img, [src], [href]").length,
});
</script>"""


def seen_in_chromium(page):
    page.write_text(page.read_text() + _READER)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [needs.program("chromium"), *flags.split(), f"--user-data-dir={page}.profile"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=300)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom.stdout)[1]))


def test_a_browser_draws_it_sorts_it_and_shows_markup_as_text(project):
    odd = Solution(3, MARKUP, MARKUP)
    write_journal(
        project,
        tuned(shape(9), 1, default=5, time_us=4.0, search=SearchSummary(duration_s=1.5)),
        tuned(shape(10), 1, default=5, time_us=0.5, search=SearchSummary(duration_s=2.0)),
        replace(tuned(shape(2, 256), 1, search=SearchSummary(duration_s=7.0)), device=BAD_GPU),
        Failed(shape(3), MARKUP),
        replace(quarantined(odd), message="Memory access fault on address 0x7f0300000000"),
    )
    page = project.folder / "page.html"
    assert main(["report", str(project.output), "--to", str(page)]) == 0

    seen = seen_in_chromium(page)

    assert seen["orders"] == ["2 9 10", "10 9 2", "9 10 2", "10 9 2"]
    assert seen["layers"] == ["N=64 K=128 bfloat16->bfloat16"]
    assert seen["heights"][0] < seen["heights"][1]
    assert seen["devices"] == ["3.50", "7.00"]
    assert MARKUP in seen["evidence"][0] and "4 GiB line" in seen["evidence"][0]
    assert MARKUP in seen["failures"] and seen["foreign"] == 0


def test_it_replaces_an_earlier_report_and_nothing_else(project):
    write_journal(project)
    project.write_shapes(shape(8))
    assert [main(["report", str(project.output)]) for _ in range(2)] == [0, 0]
    assert main(["report", str(project.output), "--to", str(project.input)]) == 2
