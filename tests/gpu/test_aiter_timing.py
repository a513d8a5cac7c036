"""This test runs the real device timer over a fake aiter, since the real one needs an AMD GPU."""

import os

from tests.consumers.aiter import fake_aiter
from tests.gpu import needs
from tests.support import REPOSITORY, shape

pytestmark = needs.nvidia_gpu


def test_torchs_own_product_takes_about_as_long_as_the_default(project, tmp_path):
    site = fake_aiter.install_latest(tmp_path / "site").parent
    raising, timed = shape(14, 8192, 8192), shape(64, 2048, 4096)
    project.write_shapes(raising, timed)
    options = ("--backend", "cublaslt", "--mp", 1, "--budget", "1s")
    search_path = filter(None, (str(site), str(REPOSITORY), os.environ.get("PYTHONPATH")))
    project.tune(*options, env={"PYTHONPATH": os.pathsep.join(search_path)})
    rows = project.state().results
    assert "no kernel for it" in rows[raising].why_aiter_untimed
    assert rows[timed].aiter, rows[timed].why_aiter_untimed
    assert 0.6 < rows[timed].aiter.aiter_time_us / rows[timed].default_time_us < 1.6
