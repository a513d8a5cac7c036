from gemmtune.gemm import Scale
from gemmtune.verification.listing import read_listing

PLAIN = "hipblaslt-bench -m 64 -n 47 -k 2048 --transA T -r bf16_r"


def test_shapes_with_one_key_and_two_winners_get_the_best_entry_that_is_safe_for_both(
    project, gpus
):
    project.input.write_text(f"{PLAIN}\n")
    project.tune("--up-to", 0, on=gpus(1, arch="gfx942"))
    (first,) = project.state().row_results()
    # That winner is slow from now on, as far as the shape with a beta can tell.
    project.input.write_text(f"{PLAIN}\n{PLAIN} --beta 1\n")
    on = gpus(1, "--slow-odd", f"^{first.solution.kernel}$", arch="gfx942")

    project.tune("--up-to", 0, on=on)

    second = project.state().row_results()[1]
    assert second.shape.beta and second.solution != first.solution != first.default.solution
    (also_safe,) = second.also_safe
    assert also_safe.solution == first.solution and also_safe.time_us > second.time_us
    override = project.output.parent / "tuned.csv.exports" / "hipblaslt_override.txt"
    (entry,) = read_listing(override, Scale.TENSOR).rows
    sums_us = {
        first.solution.index: first.time_us + also_safe.time_us,
        first.default.solution.index: first.default_time_us + second.default_time_us,
    }
    assert entry.index == min(sums_us, key=sums_us.get)
