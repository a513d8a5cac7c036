"""`gemmtune check`, held against the defaults that the library itself gives."""

import json
import os
import shlex

from gemmtune.gemm import DType, Layout, kernel_id
from gemmtune.sizes import Sizes
from tests.support import REPOSITORY, shape

LOG = """\
hipblaslt-bench -m 64 -n 900 -k 128 --transA T -r bf16_r --c_type f32_r --d_type f32_r
hipblaslt-bench -m 48 -n 24 -k 32 --transB T -r bf16_r
hipblaslt-bench -m 64 -n 40 -k 128 --transA T -r bf16_r --c_type f32_r --d_type f32_r
hipblaslt-bench -m 48 -n 24 -k 32 --transB T -r bf16_r
"""
BACKWARD = shape(24, 48, 32, layout=Layout.NT)


def test_it_names_each_unsafe_default_with_its_sizes_and_tunes_nothing(project, gpus):
    (log := project.folder / "crash log.txt").write_text(LOG)
    arguments = "check", "--up-to", 300, log, "--json"
    clean = project.gemmtune(*arguments, on=gpus(1, "--trace", arch="gfx1100"))

    report, launches = json.loads(clean.stdout), clean.events("launch")
    assert (report["shapes"], report["unsafe"], report["remedy"]) == (601, [], None)
    assert (launches[0]["m"], launches[0]["n"]) == (BACKWARD.n, BACKWARD.m)
    assert len({each["kernel"] for each in launches}) < 3 * report["kernels"]
    # The first launch at a size is its default's.
    defaults = {each["n"]: each["kernel"] for each in reversed(launches) if each["m"] == 64}
    reading, wrong = defaults[300], launches[0]["kernel"]

    run = project.gemmtune(
        *arguments, on=gpus(1, arch="gfx1100", overread=reading, wrong=wrong), status=1
    )

    report = json.loads(run.stdout)
    unsafe = {each["id"]: each for each in report["unsafe"]}
    assert unsafe.keys() == {kernel_id(reading), kernel_id(wrong)} and report["shapes"] == 601
    assert "are wrong" in unsafe[kernel_id(wrong)]["reason"]
    gradient = unsafe[kernel_id(wrong)]["default_at"][0]  # whose tokens K counts
    assert gradient["layer"]["m"] == BACKWARD.m and BACKWARD.k in Sizes.of_runs(gradient["sizes"])
    assert unsafe[kernel_id(reading)]["fault"]["status"] == "convicted"
    (at,) = unsafe[kernel_id(reading)]["default_at"]
    sizes = Sizes.of_runs(at["sizes"])
    assert at["layer"]["out_dtype"] == DType.FP32.value
    assert all((m in sizes) is (kernel == reading) for m, kernel in defaults.items())
    assert shlex.split(report["remedy"]) == ["gemmtune", "-i", str(log), "--up-to", "300"]
    assert not (project.folder / "tuned").exists()


def test_with_no_gpu_it_does_not_pass(project):
    project.write_shapes(shape(8))
    run = project.gemmtune("check", project.input, status=2)
    assert "no GPU was found" in run.stderr and not run.stdout


_HEURISTIC_THAT_CRASHES = """
import ctypes, sys

def crash_at_200_tokens(frame, event, argument):
    if frame.f_code.co_name == "default_at" and frame.f_locals["tokens"] == 200:
        ctypes.string_at(0)

def trace_workers(event, arguments):
    if event == "ctypes.dlopen" and "hipblaslt" in str(arguments[0]):
        sys.settrace(crash_at_200_tokens)

sys.addaudithook(trace_workers)
"""


def test_a_crash_of_the_heuristic_is_not_laid_to_the_kernel_that_runs_meanwhile(project, gpus):
    (project.folder / "sitecustomize.py").write_text(_HEURISTIC_THAT_CRASHES)
    project.write_shapes(shape(8))
    env = {"PYTHONPATH": os.pathsep.join(map(str, [project.folder, REPOSITORY]))}

    run = project.gemmtune(
        "check", "--up-to", 256, project.input, "--json", on=gpus(1), env=env, status=2
    )

    assert "SIGSEGV" in run.stdout + run.stderr
    assert json.loads(run.stdout)["unsafe"] == [] and "Quarantined" not in run.stderr
