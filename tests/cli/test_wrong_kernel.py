"""What the commands say of a wrong kernel and of an unsafe shape, on the stand-in."""

import json

from gemmtune.gemm import kernel_id
from tests.support import shape


def test_wrong_default_is_checked_reproduced_carried_and_released(project, gpus, clean, tmp_path):
    each = min(clean.results, key=lambda each: each.flops)
    kernel = clean.results[each].default.solution.kernel
    its_id, faulty, mended = kernel_id(kernel), gpus(1, wrong=kernel), gpus(1)
    here, there = ({"XDG_STATE_HOME": str(tmp_path / name)} for name in ("here", "there"))
    project.write_shapes(each)

    checked = project.gemmtune("check", project.input, status=1, on=faulty).stdout
    assert f"UNSAFE: kernel {its_id}" in checked and f"gemmtune repro {its_id}" in checked

    summary = project.tune("--up-to", 0, on=faulty, env=here).stdout
    assert f"Kernel {its_id} is faulty (wrong output)" in summary and "Rejected" not in summary
    listed = project.gemmtune("quarantine", project.output, env=here).stdout
    assert listed.startswith(f"{its_id}  wrong output") and listed.count(its_id) == 1

    report = project.gemmtune("repro", project.output, its_id, on=faulty, env=here).stdout
    assert "Reproduced: wrong output" in report and "`--verify`" in report
    report = project.gemmtune("repro", its_id, on=mended, env=here).stdout
    assert "Its output was right this time" in report and "did not fault" not in report

    # Another machine learns of it from a file, and lets it back in for the output that inherited.
    project.gemmtune("quarantine", project.output, "--export", "faults.jsonl", env=here)
    project.gemmtune("quarantine", "--import", "faults.jsonl", env=there)
    first, project.output = project.output, project.output.with_name("another.csv")
    run = project.tune("--up-to", 0, on=faulty, env=there)
    assert "Kept out 1 kernel that gave wrong output in other runs." in run.stdout
    assert not run.events("defect")
    project.gemmtune("quarantine", "--release", its_id, env=there)
    assert_is_let_back_in(project, each, mended, there)

    project.output = first
    project.gemmtune("quarantine", project.output, "--release", its_id, env=here)
    assert_is_let_back_in(project, each, mended, here)
    assert not json.loads(project.gemmtune("quarantine", "--json", env=here).stdout)


def assert_is_let_back_in(project, each, on, env):
    assert "No kernel was found unsafe." in project.tune("--up-to", 0, on=on, env=env).stdout
    result = project.state().result(each)
    assert result.default.time_us and not result.search.skipped


def test_unsafe_shape_is_reported_first_and_blames_no_kernel_or_gpu(project, gpus):
    unsafe, on = shape(7), gpus(1, "--fault", "odd=.")
    project.write_shapes(unsafe, shape(24))

    summary = project.tune("--up-to", 0, status=1, on=on).stdout

    status = project.status()
    assert summary.startswith("WARNING: EVERY kernel is wrong") and f"  {unsafe}: " in summary
    assert unsafe.m in [each["shape"]["m"] for each in status["unsafe_shapes"]]
    assert {each["kind"] for each in status["rejected"]} == {"every_kernel_wrong"}
    assert not any(each["id"] in summary for each in status["rejected"])
    assert "GPU 0" not in summary and "Rejected" not in summary

    checked = project.gemmtune("check", project.input, status=1, on=on).stdout
    assert checked.startswith(f"UNSAFE: every kernel is wrong at {unsafe}")
    assert "UNSAFE: kernel" not in checked and "To replace them" not in checked
