import json
import sys

# A long, thin product is won by a split of K, which needs a workspace; the limit is then set
# to exactly that, since a real one would need an output of many megabytes.
_ELECT_TWICE = """
import json
from bench.gpu import Gpu
from gemmtune.worker import election
from gemmtune.worker.messages import Tune
from tests.support import shape

gpu, job = Gpu(), Tune(shape(3, 64, 8192))
free, _ = gpu.elect(job, None)
election.LEAN_WORKSPACE_LIMITS_BYTES = (free.workspace_bytes,)
limited, _ = gpu.elect(job, None)
lean = [pick.workspace_bytes for pick in limited.lean]
print(json.dumps([free.workspace_bytes, len(free.lean), limited.workspace_bytes, lean]))
"""


def test_a_winner_at_torchs_workspace_limit_is_joined_by_one_below_it(project, gpus):
    run = project.spawn(sys.executable, "-c", _ELECT_TWICE, on=gpus(1)).finish(0)
    limit_bytes, spare_picks, winner_bytes, (lean_bytes,) = json.loads(run.stdout)
    assert spare_picks == 0 and lean_bytes < limit_bytes == winner_bytes
