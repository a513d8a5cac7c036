"""With a fake aiter and the host's clock: `DeviceClock` needs a GPU, and is in tests/gpu."""

from gemmtune.formats.aiter.package import tables_fingerprint
from tests.formats.aiter import fake_aiter
from tests.support import REPOSITORY, shape

_HOST_CLOCK = """
import sys, time

class HostClock:
    device = "cpu"

    def time(self, launch, launches):
        began = time.perf_counter()
        for _ in range(launches):
            launch()
        return (time.perf_counter() - began) * 1e6 / launches

def on_import(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("worker/checker.py"):
        sys.modules["gemmtune.worker.aiter_timing"].clock_of = lambda launcher: HostClock()

sys.addaudithook(on_import)
"""


def test_aiter_is_timed_and_neither_its_error_nor_its_crash_costs_a_row(project, tmp_path):
    aiter = fake_aiter.install(tmp_path / "site")
    (aiter.parent / "sitecustomize.py").write_text(_HOST_CLOCK)
    # The largest goes first. The fake raises at M=14 and aborts at M=13.
    timed, raising = shape(32, 512, bias=True), shape(14, 256)
    crashing, later = shape(13, 128), shape(13, 64)
    project.write_shapes(timed, raising, crashing, later)
    env = {"PYTHONPATH": f"{aiter.parent}:{REPOSITORY}", "AITER_CONFIG_GEMM_BF16": "ours.csv"}

    project.tune("--mp", 1, env=env)

    state = project.state()
    rows = state.results
    assert len(project.rows()) == 4 and not state.quarantine
    assert rows[timed].aiter.tables == tables_fingerprint(aiter)
    assert rows[raising].why_aiter_untimed == "aiter raised RuntimeError: no kernel for it"
    assert all("a worker ended" in rows[each].why_aiter_untimed for each in (crashing, later))
    assert (project.folder / "crashes").read_text() == "x"
