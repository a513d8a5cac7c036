"""This test shows that torch gets a pick of its own if the winner needs too much workspace."""

import json
import sys

# A long, thin product is won by a split of K, which needs a workspace; the limit is then set
# to exactly that, since a real one would need an output of many megabytes.
_TUNE_TWICE = """
import json
from bench.gpu import Gpu, row_job
from gemmtune.worker import row_search
from tests.support import shape

gpu, job = Gpu(), row_job(shape(3, 64, 8192))
free, _ = gpu.tune(job, None)
row_search.TORCH_WORKSPACE_LIMITS_BYTES = (free.winner.workspace_bytes,)
limited, _ = gpu.tune(job, None)
small_pick = [pick.workspace_bytes for pick in limited.small_workspace]
needs = free.winner.workspace_bytes, limited.winner.workspace_bytes
print(json.dumps([needs[0], len(free.small_workspace), needs[1], small_pick]))
"""


def test_a_winner_at_torchs_workspace_limit_is_joined_by_one_below_it(project, gpus):
    run = project.spawn(sys.executable, "-c", _TUNE_TWICE, on=gpus(1)).finish(0)
    limit_bytes, spare_picks, winner_bytes, (small_bytes,) = json.loads(run.stdout)
    assert spare_picks == 0 and small_bytes < limit_bytes == winner_bytes
