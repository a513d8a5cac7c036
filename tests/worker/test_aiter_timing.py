"""This test times the real aiter by the host's clock. `DeviceClock` is tested in tests/gpu."""

from gemmtune.machine.aiter_package import tables_fingerprint
from tests.real_aiter.client import Dispatch
from tests.real_aiter.installation import install
from tests.real_aiter.tables import row, write_table
from tests.support import shape

_HOST_CLOCK = """
import sys, time

class HostClock:
    device = "cpu"

    def time(self, launch, launches):
        began = time.perf_counter()
        for _ in range(launches):
            launch()
        return (time.perf_counter() - began) * 1e6 / launches

def on_event(event, arguments):
    # A worker has imported the module by the time that it unpickles a job.
    if event == "pickle.find_class" and "gemmtune.worker.aiter_timing" in sys.modules:
        sys.modules["gemmtune.worker.aiter_timing"].clock_of = lambda launcher: HostClock()

sys.addaudithook(on_event)
"""


def test_aiter_is_timed_and_neither_its_error_nor_its_crash_costs_a_row(project, gpus, tmp_path):
    # The largest goes first.
    timed, raising = shape(32, 512, bias=True), shape(14, 256)
    crashing, later = shape(13, 128), shape(13, 64)
    preshuffled = shape(16, 256, preshuffled=True)  # this release would take it for plain
    project.write_shapes(preshuffled, timed, raising, crashing, later)
    aiter = install(tmp_path / "site", main=[row(timed)], raise_at_m=[14], abort_at_m=[13])
    (aiter.site / "sitecustomize.py").write_text(_HOST_CLOCK)
    earlier_export = write_table(tmp_path / "ours.csv", [row(timed, "hipblaslt")])
    env = aiter.env | {"AITER_CONFIG_GEMM_BF16": str(earlier_export)}

    project.tune(on=gpus(1, arch="gfx942"), env=env)

    state = project.state()
    rows = state.results
    assert len(project.rows()) == 5 and not state.quarantine
    assert rows[timed].aiter.tables == tables_fingerprint(aiter.folder)
    assert rows[raising].why_aiter_untimed == "aiter raised RuntimeError: no kernel for it"
    assert "takes preshuffled weights for plain ones" in rows[preshuffled].why_aiter_untimed
    assert all("a worker ended" in rows[each].why_aiter_untimed for each in (crashing, later))
    # Its shipped row and not the variable's, and no second crash.
    asm, skinny = (
        Dispatch("gemm_a16w16_asm", kernel="theirs"),
        Dispatch("wv_splitk_small_fp16_bf16"),
    )
    assert aiter.calls() == [(32, asm), (14, skinny), (13, skinny)]
