"""Faults that belong to a GPU or to the machine, alone and beside a faulty kernel."""

import signal
from collections import Counter

import pytest

# Each process launches the labelled kernels in turn until it faults. Forks start far sooner.
PROCESSES = """
    for gpu in {gpus}:
        for _ in range({processes}):
            if os.fork() == 0:
                os.environ["HIP_VISIBLE_DEVICES"] = str(gpu)
                gemms = [BiasGemm(label=label) for label in {labels}]
                for _ in range(20_000):
                    for gemm in gemms:
                        gemm.launch()
                        wait()
                os._exit(0)
            os.wait()
"""


def processes(gpus, count, labels=("Sound",)):
    return PROCESSES.format(gpus=gpus, processes=count, labels=labels)


def share_of_launches(faults):
    return len(faults) / sum(fault["launch"] for fault in faults)


@pytest.mark.parametrize(
    ("mode", "event", "status"), [("abort", "fault", -signal.SIGABRT), ("wrong", "defect", 0)]
)
def test_a_gpu_can_be_bad_from_its_first_launch(run, events, mode, event, status):
    script = """
        assert BiasGemm().run()
        must("hipSetDevice", 1)
        assert not BiasGemm().run()
    """
    run(script, "--gpus", "2", "--bad-gpu", f"1:{mode}", status=status)
    assert [(each["gpu"], each["cause"]) for each in events(event)] == [(1, "gpu")]


@pytest.mark.parametrize(
    "load", ["gemm.launch(); gemm.launch()", "replay(captured(gemm.launch, stream), stream)"]
)
def test_a_gpu_that_is_bad_under_load_passes_single_launches(run, events, load):
    script = f"""
        gemm = SquareGemm(stream := new_stream())
        for _ in range(20):
            timed_us(gemm.launch, stream)
        print(set(gemm.result()), flush=True)
        {load}
        wait()
    """
    assert run(script, "--bad-gpu", "0:load", status=-signal.SIGABRT).stdout == "{8.0}\n"
    assert [(fault["kind"], fault["cause"]) for fault in events("fault")] == [("bad-gpu", "gpu")]


@pytest.mark.parametrize(
    ("options", "shares", "causes"),
    [
        ([], [0.03, 0.03], ["machine", "machine"]),
        (["--background-gpu", "1"], [0.01, 0.05], ["machine", "gpu"]),
    ],
)
def test_background_faults_come_at_each_gpus_rate(run, events, options, shares, causes):
    run(processes([0, 1], 100), "--gpus", "2", "--background-share", "0.03", *options)
    by_gpu = [[fault for fault in events("fault") if fault["gpu"] == gpu] for gpu in (0, 1)]
    assert [share_of_launches(faults) for faults in by_gpu] == pytest.approx(shares, rel=0.25)
    assert [{fault["cause"] for fault in faults} for faults in by_gpu] == [{c} for c in causes]


def test_random_faults_differ_between_processes_and_repeat_with_the_seed(run, events, tmp_path):
    def faulting_launches(seed, folder):
        options = ["--background-share", "0.001", "--seed", seed, "--state", tmp_path / folder]
        run(processes([0], 4), *options)
        return [fault["launch"] for fault in events("fault", tmp_path / folder)]

    first = faulting_launches("1", "first")
    assert len(set(first)) == 4
    assert faulting_launches("1", "again") == first != faulting_launches("2", "other")


def test_a_flaky_kernel_keeps_its_own_rate_beside_background_faults(run, events):
    options = ["--fault", "flaky=Culprit", "--flaky-share", "0.1", "--background-share", "0.02"]
    run(processes([0], 300, ("Sound", "Culprit")), *options)
    faults = events("fault")
    counts = Counter((fault["kernel"].rpartition("_")[2], fault["cause"]) for fault in faults)
    launches_of_each = sum(fault["launch"] for fault in faults) / 2
    assert {key: count / launches_of_each for key, count in counts.items()} == pytest.approx(
        {("Culprit", "kernel"): 0.1, ("Culprit", "machine"): 0.02, ("Sound", "machine"): 0.02},
        rel=0.3,
    )


def test_a_faulty_kernel_beside_a_dead_gpu_is_the_cause_only_on_the_sound_one(run, events):
    options = ["--gpus", "2", "--bad-gpu", "0", "--fault", "abort=Culprit"]
    run(processes([0, 1], 1, ("Sound", "Culprit")), *options)
    found = [(fault["gpu"], fault["launch"], fault["cause"]) for fault in events("fault")]
    assert found == [(0, 1, "gpu"), (1, 2, "kernel")]
