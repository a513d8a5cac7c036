"""Which GPUs a process sees, and what they say of themselves."""

import pytest


@pytest.mark.parametrize(
    ("masks", "gpus"),
    [
        ({}, [0, 1, 2, 3]),
        ({"ROCR": "3,1,3,2"}, [3, 1]),
        ({"ROCR": "2,4,1"}, [2]),
        ({"ROCR": ""}, []),
        ({"HIP": "3,1,3,2"}, [3, 1, 2]),
        ({"HIP": "1,02,3"}, [1]),
        ({"HIP": "", "CUDA": "1"}, []),
        ({"ROCR": "3,2", "HIP": "1", "CUDA": "0"}, [2]),
        ({"ROCR": "3,2", "CUDA": "0"}, [3]),
        ({"ROCR": "0,GPU-910a2dec", "HIP": "GPU-910a2dec89025cc1"}, [1]),
    ],
)
def test_masks_set_after_loading_compose(run, masks, gpus):
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in masks.items()}
    printed = run(f"os.environ.update({variables}); print(*bus_ids())", "--gpus", "4").stdout
    assert printed.split() == [f"0000:{3 + 3 * gpu:02x}:00.0" for gpu in gpus]


def test_two_live_processes_on_one_gpu_are_reported(run, events):
    run("""
        import subprocess, sys
        allocate(1)
        child = "from tests.standin.hip_client import *; allocate(1)"
        subprocess.run([sys.executable, "-c", child], check=True)
    """)
    run("allocate(1)")
    run("bus_ids()")
    assert [event["event"] for event in events()] == ["start", "start", "shared", "start"]
