"""What the formats that match a size exactly have in common."""

from dataclasses import replace

import pytest

from gemmtune.journal.records import Pick
from tests.exports.journals import MIB, TORCH, export, small_pick, solution, tuned, write_journal
from tests.journal.records import quarantined
from tests.support import shape

INDEX_CELLS = {"tunableop": 2, "hipblaslt": 34, "vllm-legacy": 6}


def exported_index(project, kind):
    cell = export(project, kind)[-1].split(",")[INDEX_CELLS[kind]]
    return int(cell.removeprefix("Gemm_Hipblaslt_"))


@pytest.mark.parametrize("kind", INDEX_CELLS)
def test_the_pick_for_the_exact_size_is_preferred_while_it_is_safe(project, kind):
    write_journal(project, tuned(shape(32), 1, exact_size=Pick(solution(2), 3.0)))
    assert exported_index(project, kind) == 2
    write_journal(project, quarantined(solution(2)))
    assert exported_index(project, kind) == 1


def test_aiter_never_gets_the_pick_for_the_exact_size(project):
    write_journal(project, tuned(shape(32), 1, exact_size=Pick(solution(2), 3.0)))
    assert ",hipblaslt,1," in export(project, "aiter")[-1]


@pytest.mark.parametrize("kind", ["tunableop", "hipblaslt"])
@pytest.mark.parametrize(("given_mib", "index", "needed_mib"), [(8, 2, 1), (128, 1, 100)])
def test_torchs_own_workspace_is_the_limit_and_the_need_is_stated(
    project, capsys, kind, given_mib, index, needed_mib
):
    picks = {"workspace_bytes": 100 * MIB, "small_workspace": (small_pick(3, 8), small_pick(2, 1))}
    torch = replace(TORCH, workspace_bytes=given_mib * MIB)
    write_journal(project, tuned(shape(8), 1, torch=torch, **picks))
    assert exported_index(project, kind) == index
    assert f"needs a workspace of {needed_mib * 1024 + 1} KiB" in capsys.readouterr().out
