"""Which GPUs a process sees, and what they say of themselves."""

import pytest

from .build import ensure_tables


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


@pytest.mark.parametrize(
    ("options", "described"),
    [
        (["--arch", "gfx942", "--cus", "80"], ("Stand-in MI308X", 80)),
        (["--arch", "gfx942"], ("Stand-in MI300X", 304)),
        (["--arch", "gfx950"], ("Stand-in MI355X", 256)),
        (["--arch", "gfx942", "--gpus", "8", "--partitions", "8"], ("Stand-in MI300X", 38)),
    ],
)
def test_a_card_is_named_for_its_compute_units(run, require, options, described):
    require(ensure_tables, options[1])
    assert run("print(model_and_cus())", *options).stdout == f"{described}\n"


def test_partitions_of_a_card_are_listed_together_and_differ_in_the_function(run):
    printed = run("print(*bus_ids())", "--gpus", "8", "--partitions", "4").stdout
    assert printed.split() == [f"0000:{bus}:00.{n}" for bus in ("03", "06") for n in range(4)]
