from dataclasses import replace

import pytest

from gemmtune.cli.main import main
from gemmtune.journal.lock import Holder, timestamp
from gemmtune.journal.records import Finished, Started, Taken
from gemmtune.journal.store import open_journal
from gemmtune.layers import Layer, LayerSizes
from gemmtune.report.details import describe_activity
from gemmtune.report.status.activity import Activity
from gemmtune.report.status.status import Status
from tests.exports.journals import tuned, write_journal
from tests.journal.records import BAD_GPU, GPU, IDENTITY, TIME
from tests.support import shape

SHAPES = tuple(shape(m) for m in range(1, 8))
SIZES = tuple(LayerSizes(Layer.of(shape(1)), ((last - 9, last),)) for last in (20, 30, 40))
STARTED = Started(TIME, SHAPES, sizes=SIZES)
# One shape has taken 10 s. Six are left, on two GPUs.
BEGINNING = [
    *(Taken(SHAPES[0], GPU, 100.0), Taken(SHAPES[1], BAD_GPU, 100.0)),
    *(tuned(SHAPES[0], 1), Taken(SHAPES[2], GPU, 110.0)),
]


def activity(project, *records, since=TIME):
    write_journal(project, *records)
    holder = Holder("host", 1, since, "")
    state = project.state()
    status = Status.of(state, project.files)
    return Activity.of(state, status.rows, status.withdrawn, holder, now_s=113.0)


def test_each_gpus_shape_and_the_time_left(project):
    assert describe_activity(activity(project, STARTED, *BEGINNING)) == [
        "Time left: about 30 s, and then 30 further token counts.",
        f"  {GPU}: tuning {SHAPES[2]}, for 3 s",
        f"  {BAD_GPU}: tuning {SHAPES[1]}, for 13 s",
    ]


@pytest.mark.parametrize(("deadline_s", "left_s"), [(None, 30), (120.0, 7)])
def test_further_sizes_are_timed_apart_and_end_with_the_budget(project, deadline_s, left_s):
    found = activity(
        project,
        replace(STARTED, deadline_s=deadline_s),
        *(tuned(each, 1) for each in SHAPES),
        Taken(shape(20), GPU, 100.0, sizes=SIZES[0]),
        Finished(shape(20), sizes=SIZES[0]),
        Taken(shape(30), GPU, 110.0, sizes=SIZES[1]),
    )
    assert found.time_left_s == left_s and found.gpus[0].doing.startswith("covering M=21-30 ")


def test_a_killed_runs_jobs_are_not_shown_while_the_next_one_starts(project):
    found = activity(project, STARTED, *BEGINNING, since="2026-01-02T00:00:00Z")
    assert describe_activity(found) == ["Time left: not known yet."]


def test_status_shows_it_during_a_run_only(project, capsys):
    with open_journal(project.files) as journal:
        journal.adopt(IDENTITY)
        for record in (replace(STARTED, time=timestamp()), *BEGINNING):
            journal.append(record)
        main(["status", str(project.output)])
    assert "Time left: about 30 s" in capsys.readouterr().out
    main(["status", str(project.output)])
    assert "Time left" not in capsys.readouterr().out
