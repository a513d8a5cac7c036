"""These tests run each kind of GEMM that cuBLASLt has, on a real GPU."""

from contextlib import closing

import pytest

from gemmtune.journal.records import Failed, Rejected
from tests.backends.check_defaults import check_defaults
from tests.backends.kinds import KINDS, write_commands
from tests.gpu import needs
from tests.gpu.test_tuning import QUICKLY, faulty_library  # noqa: F401
from tests.support import Project

pytestmark = needs.nvidia_gpu

LACKING = ["silu", "bias-type", "e5m2", "fp8-output", "fnuz"]
PRESENT = [name for name in KINDS if name not in LACKING]
# Listing a type's solutions takes seconds, so of the other kinds only the default is checked.
TUNED = ["beta", "relu", "gelu", "strides-gaps", "tf32", "int8", "e4m3-e5m2"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Project(tmp_path_factory.mktemp("kinds"))) as project:
        yield project


@pytest.fixture(scope="module")
def tuned(shared):
    write_commands(shared.input, [KINDS[name] for name in TUNED])
    shared.start(*QUICKLY).finish(None)  # each kind reports its own failure
    return shared


@pytest.fixture(scope="module")
def sound(shared):
    return check_defaults(shared, "cublaslt", KINDS)


@pytest.fixture(scope="module")
def spoiled(shared, faulty_library):  # noqa: F811
    return check_defaults(shared, "cublaslt", PRESENT, faulty_library, env={"FAULT": "wrong"})


@pytest.mark.parametrize("name", TUNED)
def test_kind_is_tuned_and_audited_and_nobody_is_accused(tuned, name):
    shape, state = KINDS[name], tuned.state()
    row = state.result(shape)
    assert row, (tuned.journal(Failed), tuned.runs[-1].stderr)
    assert row.audit.left_out is None and row.default_time_us
    assert not [each for each in tuned.journal(Rejected) if each.shape == shape]
    assert not [each for each in state.quarantine.values() if each.shape == shape]


@pytest.mark.parametrize("name", PRESENT)
def test_default_is_right_in_place_and_at_a_pages_end(sound, name):
    assert sound[name].get("flaws") == [None, None], sound[name]


@pytest.mark.parametrize("name", LACKING)
def test_kind_that_the_library_lacks_is_refused_and_never_called_wrong(sound, name):
    assert "refusal" in sound[name] or sound[name]["flaws"] == [None, None]


@needs.nvcc
@pytest.mark.parametrize("name", PRESENT)
def test_one_wrong_element_is_caught(spoiled, name):
    flaws = spoiled[name].get("flaws", ())
    assert [flaw and flaw.startswith("1 of ") for flaw in flaws] == [True, True], spoiled[name]
