from gemmtune.journal.codes import Effort
from tests.support import shape


def test_a_short_budget_covers_every_shape_and_a_later_run_improves_them(project, gpus):
    project.write_shapes(shape(3), shape(200), shape(77, 96))

    hurried = project.tune("--budget", "0.01s", on=gpus(1))
    quick = project.state().row_results()
    project.tune("--budget", "1h", on=gpus(1))
    full = project.state().results

    assert len(quick) == 3 and "quick search only" in hurried.stdout
    assert all(f"[quick {count}/3]" in hurried.stderr for count in (1, 2, 3))
    for row in quick:
        assert (row.search.effort, full[row.shape].search.effort) == (Effort.QUICK, Effort.FULL)
        assert row.search.solutions_timed < full[row.shape].search.solutions_timed
