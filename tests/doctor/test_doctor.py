import json
import re
import sys
from dataclasses import replace

import pytest

from gemmtune.doctor.gpu_checks import device_findings, gpu_findings, library_findings
from gemmtune.ipc.messages import Death, Devices, Probed, Settings
from gemmtune.journal.codes import Cause
from gemmtune.machine.checks import Severity
from tests.journal.records import BAD_GPU, GPU

SOUND = Probed("/a.so", "1.0.0", "build", "2.9", "/a.so", ("/hip.so",), 70, "graphs", None, None)


def complaints(findings):
    amiss = [finding for finding in findings if finding.severity is not Severity.OK]
    assert all(finding.advice for finding in amiss)
    return [(finding.severity.value, finding.topic) for finding in amiss]


def test_self_test_tunes_and_survives_a_fault_of_its_own(project, gpus):
    run = project.gemmtune("doctor", "--self-test", "--json", on=gpus(1))

    findings = json.loads(run.stdout)["findings"]
    passed = "\n".join(each["text"] for each in findings if each["severity"] == "ok")
    for words in ("gfx1100", "a tiny GEMM is right", "can be mapped", "NT: ", "past the end of B"):
        assert words in passed
    assert "works after the fault" in passed and len(run.events("fault")) == 2
    assert re.search("a store to an unmapped page was caught before the wait.* end of D", passed)


def test_gpu_that_fails_is_a_problem_and_gets_no_self_test(project, gpus):
    run = project.gemmtune("doctor", "--self-test", on=gpus(1, "--bad-gpu", "0:ecc"), status=1)

    assert "a tiny GEMM failed: ECC error" in run.stdout and "it was not run" in run.stdout


def test_mask_that_hides_every_gpu_is_a_problem(project, gpus):
    run = project.gemmtune("doctor", on=gpus(1), env={"HIP_VISIBLE_DEVICES": "5"}, status=1)

    assert 'HIP_VISIBLE_DEVICES="5"' in run.stdout


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"torch_library": "/b.so"}, [("warning", "torch")]),
        ({"hip_runtimes": ("/hip.so", "/opt/hip.so")}, [("warning", "library")]),
        ({"why_no_mapping": "it cannot"}, [("warning", "mapping")]),
        ({"flaw": "3 elements are NaN"}, [("problem", "GEMM")]),
    ],
)
def test_each_thing_amiss_in_a_probe_gets_its_advice(change, expected):
    probed = replace(SOUND, **change)
    assert (
        complaints([*library_findings("hipblaslt", probed), *gpu_findings(GPU, probed)]) == expected
    )


def test_library_without_kernels_and_mixed_gpus_are_problems():
    no_kernels = Death(Cause.UNUSABLE, "no kernels for gfx1030")
    mixed = Devices("hipblaslt", (GPU, replace(BAD_GPU, cu_num=38)))
    findings = [*gpu_findings(GPU, no_kernels), *device_findings(mixed, Settings())]
    assert complaints(findings) == [("problem", "library"), ("problem", "devices")]


def test_self_test_says_how_late_a_fault_came(project, gpus):
    on = gpus(1, "--fault", "late=.", "--late-us", 100_000)
    run = project.spawn(sys.executable, "-m", "tests.doctor.late_fault", "logs", on=on).finish(0)
    assert 50 < float(re.search(r"caught about (\S+) ms after the wait", run.stdout)[1]) < 2000
