"""Makes the fixtures again with the released package: `python -m tests.released.regenerate`.

With `--expected-only` the files stay, and only what the release prints for them is recorded anew.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.released import FIXTURES
from tests.released.package import unpack_release
from tests.support import Gpus, Project, shape

# The kernels are those of hipBLASLt 1.1.0 for gfx1100.
FAULTS = {
    "abort": "MT64x80x32",
    "hang": "MT80x64x32",
    "overwrite": "MT96x32x32.*GRVWA8_GRVWB1",
    "poison": "MT64x16x64.*GRVWA1_GRVWB8",
    "flaky": "MT64x96x32.*GRVWA8_GRVWB8",  # a winner, so that it is launched often enough
    "nan": "MT16x64x64.*GRVWA8_GRVWB8",  # a default
}


def logged_call(m: int, transposes: str, more: str = "") -> str:
    a, b = transposes
    sizes = f"-m 64 -n {m} -k 128 --transA {a} --transB {b} --batch_count 1 --alpha 1 --beta 0"
    leading = f"--lda {128 if a == 'T' else 64} --ldb {m if b == 'T' else 128} --ldc 64 --ldd 64"
    types = " ".join(f"--{operand}_type bf16_r" for operand in "abcd")
    return f"hipblaslt-bench {sizes} {leading} {types} {more} --compute_type f32_r\n"


def tune_clean(project: Project, env: dict) -> None:
    with_bias = logged_call(24, "TN", "--bias_vector --bias_source d --bias_type bf16_r")
    others = [logged_call(16, transposes) for transposes in ("NN", "NT", "TT")]
    project.input = project.folder / "calls.log"
    project.input.write_text("".join([*[logged_call(32, "TN")] * 5, *[with_bias] * 2, *others]))
    project.tune(on=Gpus(1, "--slow-odd", "MT16x64x32"), env=env)


def tune_with_faults(project: Project, env: dict) -> None:
    faults = [word for kind, regex in FAULTS.items() for word in ("--fault", f"{kind}={regex}")]
    project.write_shapes(shape(8, 16, 64), shape(48, 48, 32))
    with project.input.open("a") as file:  # gfx1100 has no fp8 kernels, so this one fails
        file.write("8,64,128,False,torch.float8_e4m3fn,torch.bfloat16,True,False\n")
    on = Gpus(1, *faults, "--flaky-share", 0.01, "--seed", 2)
    project.tune("--exhaustive", "--timeout", 3, status=1, on=on, env=env)
    listed = project.gemmtune("quarantine", project.output, "--json", env=env).stdout
    reruns = [entry["recurrence"] for entry in json.loads(listed)]
    assert len(reruns) == 5 and "intermittent" in reruns, f"{reruns}: try another seed"
    exported = FIXTURES / "remembered/exported.jsonl"
    shutil.copytree(
        env["XDG_STATE_HOME"], exported.parent / "state", ignore=shutil.ignore_patterns("*.lock*")
    )
    project.gemmtune("quarantine", "--export", exported, env=env)


def tune_with_a_bad_gpu(project: Project, env: dict) -> None:
    project.write_shapes(shape(8, 32), shape(100, 128))
    on = Gpus(2, "--bad-gpu", "1:abort:40", "--launch-wall-us", 1500, "--no-vmm", "--no-graphs")
    project.tune("--exhaustive", on=on, env=env)


def tune_until_interrupted(project: Project, env: dict) -> None:
    project.write_shapes(shape(8, 32), shape(100, 128))
    on = Gpus(1, "--launch-wall-us", 5000, "--trace")
    run = project.start("--exhaustive", "--no-audit", on=on, env=env)
    run.wait_until(lambda: len(run.model_times_us().get((8, 32, 128), ())) > 20)
    os.kill(run.pid, signal.SIGINT)
    run.finish(128 + signal.SIGINT)


def construct(project: Project, env: dict) -> None:
    project.output.parent.mkdir()
    module = "tests.released.construct_journal"
    project.spawn(sys.executable, "-m", module, project.output, env=env).finish(0)


MAKERS = {
    "clean": tune_clean,
    "faults": tune_with_faults,
    "retired": tune_with_a_bad_gpu,
    "interrupted": tune_until_interrupted,
    "constructed": construct,
}


def make_outputs(scratch: Path, env: dict) -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    derived = shutil.ignore_patterns("*.lock*", "*.logs", "*.exports")
    for name, make in MAKERS.items():
        with closing(Project(scratch / name)) as project:
            make(project, env | {"XDG_STATE_HOME": str(project.folder / "state")})
            shutil.copytree(project.output.parent, FIXTURES / name, ignore=derived)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expected-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as project:
        env = unpack_release(project.folder / "release")
        if not arguments.expected_only:
            make_outputs(project.folder, env)
        observe = (sys.executable, "-m", "tests.released.observe")
        project.spawn(*observe, FIXTURES, project.folder / "copies", env=env).finish(0)


if __name__ == "__main__":
    main()
