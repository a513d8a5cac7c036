"""A kernel that takes the machine down. Here it hangs, and a kill and a new boot id do the rest."""

from dataclasses import replace

import pytest

from gemmtune.gemm import LaunchSetup, Placement
from gemmtune.journal.lines import LineReader, encode
from gemmtune.journal.records import (
    LaunchFinished,
    Launching,
    Pick,
    Quarantined,
    Released,
    Started,
    Stopped,
    Taken,
    Tuned,
)
from gemmtune.worker.jobs.job import GoalJob
from tests.journal.records import FAILED, FAULTY, GOOD, GPU, TUNED, quarantined
from tests.supervisor.scripted import Scripted, journal_of
from tests.support import shape

LAUNCHING = Launching(TUNED, GPU, FAULTY, LaunchSetup(1, Placement.PLAIN))


def boot(boot_id):
    return Started("now", (), boot_id=boot_id)


def reboot(project, boot_id):
    """As if the latest run had happened during that boot."""
    records = [
        LineReader().decode(line)
        for line in project.files.journal.read_bytes().split(b"\n")
        if line
    ]
    latest = max(at for at, record in enumerate(records) if isinstance(record, Started))
    records[latest] = replace(records[latest], boot_id=boot_id)
    project.files.journal.write_bytes(b"".join(map(encode, filter(None, records))))


def test_second_crash_names_the_kernel(project, gpus, clean):
    ((kernel, _),) = clean.winners(1).items()
    project.copy_from(clean.project)
    project.write_shapes(shape(3, 64, 1024))
    with project.files.journal.open("ab") as journal:  # the first crash
        journal.write(encode(boot("first")) + encode(Taken(shape(3, 64, 1024))))
    run = project.start("--exhaustive", "--timeout", "1h", on=gpus(1, hang=kernel))
    run.wait_until(lambda: run.events("fault"))
    run.stop()
    assert "The machine went down with 1 shape in hand" in run.stderr
    reboot(project, "second")

    last = project.tune("--exhaustive", on=gpus(1, hang=kernel))

    (entry,) = project.state().quarantine.values()
    assert (entry.solution.kernel, str(entry.cause)) == (kernel, "the machine went down")
    assert not last.events("fault") and project.state().result(shape(3, 64, 1024))
    report = project.gemmtune("repro", project.output, entry.id)
    assert "Not run, since it took the machine down" in report.stdout


@pytest.mark.parametrize(
    ("ending", "suspects", "culprit"),
    [
        ([boot("b")], {TUNED, FAILED}, LAUNCHING),
        ([LaunchFinished(), boot("b")], {TUNED, FAILED}, None),
        ([boot("a")], set(), None),
        ([Stopped(), boot("b")], set(), None),
        ([Tuned(TUNED, GPU, Pick(GOOD, 1.0)), boot("b")], {FAILED}, None),
        ([quarantined(FAULTY), Released("id", ""), boot("b")], {TUNED, FAILED}, None),
    ],
)
def test_only_a_new_boot_under_an_unfinished_run_casts_suspicion(ending, suspects, culprit):
    crashes = journal_of([boot("a"), Taken(FAILED), Taken(TUNED), LAUNCHING, *ending]).state.crashes
    assert (crashes.suspect_subjects, crashes.culprit) == (suspects, culprit)


def test_shapes_in_hand_at_a_crash_run_alone_and_the_others_together():
    shapes, company = [shape(m) for m in range(1, 7)], {}
    script = Scripted(shapes, gpus=3)
    script.journal = journal_of([boot("a"), *map(Taken, shapes[:2]), boot("b")])

    def note_company(due):
        jobs = [job for job in script.jobs[-len(due) :] if isinstance(job, GoalJob)]
        company.update({job.shape: (job.options.announces_launches, len(due)) for job in jobs})
        return due

    script.run(lambda *_: None, who_answers=note_company)

    assert [company[each] for each in shapes[:2]] == [(True, 1)] * 2
    assert (False, 3) in company.values() and len(script.journal.state.row_results()) == len(shapes)
    assert not any(isinstance(record, Quarantined) for record in script.journal.records)
