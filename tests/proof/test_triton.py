"""Whole runs of vLLM's real kernels in Triton's interpreter, held against its log and faults."""

import json
import re
import sys
import tempfile

import msgspec
import pandas
import pytest

from gemmtune.exports.folder import exports_folder
from gemmtune.journal.codes import Cause
from gemmtune.vllm_kernels import solution_id_of
from tests.backends.vllm.calls import DEFAULT, TOO_WIDE, block_fp8
from tests.real_vllm.flawed_copy import N_BY_SETTING, OVERREADS, K, flawed_vllm
from tests.real_vllm.triton_standin import Fault, Options, model_time_us
from tests.support import Gpus, needs, shape

MI300X = Gpus(arch="gfx942", spares=False)
UP_TO = 20


def write_shapes(project, *shapes):
    project.input = project.folder / "shapes.json"
    project.input.write_bytes(msgspec.json.encode({"shapes": shapes}))


def served(project, folder, last, pattern="*"):
    """Returns the settings that the nearest key gives at each token count."""
    (path,) = (exports_folder(project.output) / folder).glob(pattern)
    by_key = {int(key): each for key, each in json.loads(path.read_text()).items()}
    return {m: by_key[min(by_key, key=lambda key: abs(key - m))] for m in range(1, last + 1)}


def environment(project, *faults):
    log = project.folder / "launches.log"
    return needs.vllm_environment(Options(interprets=True, faults=[*faults], log=str(log))), log


def fastest(tile_m):
    return (
        f"{tile_m}x64x128,group=1,warps=4,stages=2,kpack=1,matrix_instr_nonkdim=16,waves_per_eu=0"
    )


def launches_in(log):
    return {(int(words[2]), words[3]) for words in map(str.split, log.read_text().splitlines())}


def test_faulty_settings_are_named_and_each_served_size_has_run_with_its_own(project, gpus):
    # Only an unmapped page shows the first, and only one launch at one size the second.
    faults = Fault("overread", fastest(16)), Fault("wrong", fastest(32), tokens=18)
    env, log = environment(project, *faults)
    write_shapes(project, block_fp8(8), block_fp8(UP_TO), shape(8))
    project.tune("--up-to", UP_TO, on=MI300X, env=env)

    entries = {each.solution.index: each for each in project.state().quarantine.values()}
    assert entries.keys() == {fastest(16), fastest(32)}
    assert all(entry.is_convicted for entry in entries.values())
    settings = served(project, "vllm_block_fp8", last=100)
    picks = {m: solution_id_of(each) for m, each in settings.items()}
    assert entries.keys().isdisjoint(picks.values())
    assert {(m, picks[m]) for m in range(1, UP_TO + 1)} <= launches_in(log)
    assert max(model_time_us(settings[m], m) for m in range(1, UP_TO + 1)) < 32, "a runner-up"
    assert {picks[m] for m in range(UP_TO + 1, 101)} == {DEFAULT}
    assert [row["libtype"] for row in project.rows()] == ["hipblaslt"]

    report = project.gemmtune("repro", project.output, entries[fastest(16)].id, on=MI300X, env=env)
    assert "Reproduced" in report.stdout and "hipblaslt-bench" not in report.stdout


def assert_flawed_settings_are_named_and_kept_out(project):
    entries = {each.solution.index: each for each in project.state().quarantine.values()}
    assert entries[OVERREADS].is_convicted
    assert entries[OVERREADS].cause is not Cause.WRONG
    assert entries[TOO_WIDE].cause is Cause.WRONG
    for bad, n in N_BY_SETTING.items():
        settings = served(project, "vllm_block_fp8", last=16384, pattern=f"N={n},*")
        assert bad not in map(solution_id_of, settings.values())
    return entries


def test_shipped_settings_that_overread_or_are_wrong_by_themselves_are_kept_out(project, gpus):
    env, _ = environment(project)
    flawed = flawed_vllm(project.folder / "flawed", "AMD Instinct MI300X")
    env["PYTHONPATH"] = f"{flawed}:{env['PYTHONPATH']}"
    write_shapes(project, *(block_fp8(3, n, K) for n in N_BY_SETTING.values()))
    project.tune("--up-to", 3, on=MI300X, env=env)

    assert assert_flawed_settings_are_named_and_kept_out(project).keys() == N_BY_SETTING.keys()


@pytest.mark.parametrize("fleet", [[], ["--ray"]], ids=["local", "ray"])
def test_two_gpus_tune_within_a_budget_and_keep_a_wrong_setting_out(project, gpus, fleet):
    """Which GPU gets which job depends on when its worker is ready, so that is not asserted."""
    env, log = environment(project, Fault("wrong", fastest(16)))
    write_shapes(project, *(block_fp8(m) for m in (1, 2, 4, 8)))
    two = Gpus(2, arch="gfx942", spares=False)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short_path:
        env |= {"RAY_TMPDIR": short_path, "RAY_ADDRESS": ""}
        project.tune("--up-to", 8, "--budget", "1h", *fleet, on=two, env=env)

    state = project.state()
    assert [each.solution.index for each in state.quarantine.values()] == [fastest(16)]
    picks = {m: solution_id_of(each) for m, each in served(project, "vllm_block_fp8", 8).items()}
    assert {fastest(16), DEFAULT}.isdisjoint(picks.values())
    assert set(picks.items()) <= launches_in(log)


def test_a_models_experts_are_tuned_verified_and_tuned_afresh_for_another_triton(project, gpus):
    config = {"architectures": ["MixtralForCausalLM"], "torch_dtype": "float16", "vocab_size": 64}
    config |= {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_local_experts": 2, "num_experts_per_tok": 1}
    project.input = project.folder / "config.json"
    project.input.write_text(json.dumps(config))
    options = "--m", 2, "--up-to", 3

    without_vllm = project.tune(*options, on=gpus(arch="gfx942"))
    assert re.search("Triton kernels are left out: .*install vLLM", without_vllm.stderr)
    assert not (exports_folder(project.output) / "vllm_moe").exists()

    env, log = environment(project)
    assert "Tuned 1 Triton layer" in project.tune(*options, on=MI300X, env=env).stdout
    picks = {m: solution_id_of(each) for m, each in served(project, "vllm_moe", last=3).items()}
    assert picks == dict.fromkeys((1, 2, 3), fastest(16))
    lines = set(log.read_text().splitlines())
    for outputs in 128, 64:  # of the first product, and of the second
        assert {f"fused_moe_kernel {outputs} {m} {fastest(16)}" for m in picks} <= lines

    run = project.gemmtune("verify", project.output, "--json", on=MI300X)  # with no vLLM
    report = json.loads(run.stdout)
    assert (report["bad"], report["not_checked"], report["bad_choices"]) == (0, 1, [])
    mended = project.folder / "mended.csv"
    run = project.gemmtune("verify", project.output, "--fix", "--to", mended, on=MI300X, status=2)
    assert "install vLLM" in run.stderr and not mended.exists()

    env, _ = environment(project, Fault("wrong", fastest(16), tokens=3))
    elsewhere = {"XDG_STATE_HOME": str(project.folder / "elsewhere")}
    verified = project.gemmtune("verify", project.output, on=MI300X, env=env | elsewhere, status=1)
    assert fastest(16) in verified.stdout

    real, new = needs.vllm_folders()[1] / "triton", project.folder / "new" / "triton"
    new.mkdir(parents=True)
    for path in real.iterdir():
        if not path.name.startswith("__"):
            (new / path.name).symlink_to(path)
    (new / "__init__.py").write_text((real / "__init__.py").read_text().replace("3.8.0", "9.0"))
    env, log = environment(project)
    log.unlink()
    env["PYTHONPATH"] = f"{project.folder / 'new'}:{env['PYTHONPATH']}"
    assert "tuned afresh" in project.tune(*options, on=MI300X, env=env).stderr
    assert {(m, fastest(16)) for m in picks} <= launches_in(log)


def test_check_names_a_default_that_is_wrong_at_one_size(project, gpus):
    env, _ = environment(project, Fault("wrong", DEFAULT, tokens=3))
    write_shapes(project, block_fp8(4))
    script = "import gemmtune; gemmtune.check('shapes.json', up_to=4).to_pickle('found.pickle')"
    run = project.spawn(sys.executable, "-c", script, on=MI300X, env=env).finish(0)
    assert "UNSAFE" in run.stderr and DEFAULT in run.stderr
    found = pandas.read_pickle(project.folder / "found.pickle")
    (kernel,) = found.kernelName
    assert kernel.endswith(DEFAULT) and found.solidx.isna().all() and not found.attrs["passed"]
