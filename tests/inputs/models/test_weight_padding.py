from dataclasses import replace

import pytest

from gemmtune.journal.records import Rejected
from gemmtune.verdicts import VerdictKind
from tests.consumers.override.test_writer import indices
from tests.exports.journals import export, solution, tuned, write_journal
from tests.inputs.models.test_models import config
from tests.inputs.sources import read
from tests.journal.records import GPU, IDENTITY
from tests.support import shape

RADEON = replace(IDENTITY, gfx="gfx1100", cu_num=96)
PACKED, PADDED = shape(8, k=1024), shape(8, k=1024, lda=1088)


def layers(gfx):
    workload = read(config(hidden_size=1024, vocab_size=640), gfx=gfx, token_counts=(8,))
    return {(each.n, each.k, each.a.ld) for each in workload.shapes}


def test_gfx11_gains_padded_layers_and_keeps_the_packed_ones():
    packed = {(n, 1024, 1024) for n in (1536, 1024, 2560, 640)} | {(1024, 1280, 1280)}
    assert layers(None) == layers("gfx942") == layers("gfx1201") == packed
    # Neither the down projection, whose rows are 2,560 bytes, nor lm_head.
    padded = {(n, 1024, 1088) for n in (1536, 1024, 2560)}
    assert layers("gfx1100") == layers("gfx1151") == packed | padded


def test_packed_winner_goes_to_aiter_and_the_padded_one_to_the_override_file(project, capsys):
    write_journal(
        project, tuned(PACKED, 1, default=5), tuned(PADDED, 2, default=5), identity=RADEON
    )
    assert indices(export(project, "hipblaslt")) == [2]
    assert "TORCH_BLAS_PREFER_HIPBLASLT=1" in capsys.readouterr().out
    rows = export(project, "aiter", to="aiter.csv")
    assert any(row.startswith("gfx1100,96,8,64,1024,") and ",hipblaslt,1," in row for row in rows)


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ([], {"identity": IDENTITY}),
        ([], {"identity": RADEON, "calls": (3, 3)}),
        (
            [Rejected(PACKED, GPU, solution(2), "imprecise", VerdictKind.IMPRECISE)],
            {"identity": RADEON},
        ),
    ],
)
def test_otherwise_the_entry_must_have_passed_for_both(project, more, options):
    write_journal(
        project, tuned(PACKED, 1, default=5), tuned(PADDED, 2, default=5), *more, **options
    )
    assert indices(export(project, "hipblaslt")) == [5]
