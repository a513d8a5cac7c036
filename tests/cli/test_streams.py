"""A command's work does not depend on who reads its output."""

import fcntl
import os
import pty
import signal
import sys

import pytest

from gemmtune.journal.records import Tuned
from tests.exports.journals import tuned, write_journal
from tests.support import shape


def in_shell(project, line, *arguments, **how):
    """`"$@"` in the line is gemmtune with the arguments."""
    command = sys.executable, "-m", "gemmtune", *arguments
    return project.spawn("sh", "-c", line, "sh", *command, **how)


def tuning(project):
    return "-i", project.input, "-o", project.output, "--backend", "cpu", "--mp", 1


def test_a_full_pipe_stops_neither_tuning_nor_sigterm(project):
    project.write_shapes(*map(shape, range(1, 2000)))
    never_read, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    run = in_shell(project, 'exec "$@" >&2', *tuning(project), terminal=full)

    run.wait_until(lambda: len(project.journal(Tuned)) >= 2)
    os.kill(run.pid, signal.SIGTERM)

    run.finish(128 + signal.SIGTERM)
    assert len(project.rows()) >= 2
    os.close(never_read)
    os.close(full)


def test_a_run_whose_terminal_has_closed_ends_well(project):
    project.write_shapes(shape(8))
    ours, theirs = pty.openpty()
    run = in_shell(project, 'exec "$@" >&2', *tuning(project), terminal=theirs)
    os.read(ours, 1)
    os.close(ours)
    os.close(theirs)
    run.finish(0)
    assert len(project.rows()) == 1


def test_a_run_with_no_streams_at_all_tunes(project):
    project.write_shapes(shape(8))
    in_shell(project, 'exec "$@" <&- >&- 2>&-', *tuning(project)).finish(0)
    assert len(project.rows()) == 1 and not project.state().damaged_lines


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [('"$@" >/dev/full', 2, "No space left"), ('"$@" >&2', 128 + signal.SIGPIPE, "")],
)
def test_output_that_was_lost_is_no_success(project, line, status, words):
    write_journal(project, tuned(shape(8), 7))
    gone, unread = os.pipe()
    os.close(gone)
    run = in_shell(project, line, "status", project.output, terminal=None if words else unread)
    assert words in run.finish(status).stderr
    os.close(unread)


def test_a_name_that_is_not_utf8_is_reported_and_printed_as_it_is(project):
    project.output = project.folder / os.fsdecode(b"caf\xe9.csv")
    write_journal(project, tuned(shape(8), 7))
    run = project.gemmtune("report", project.output, env={"PYTHONIOENCODING": "utf-8:strict"})
    page = project.output.with_suffix(".csv.report.html")
    assert bytes(page) in (run.records / "stdout").read_bytes() and "<html" in page.read_text()


def test_limits_of_the_machine_are_named(project):
    project.write_shapes(shape(8))
    run = in_shell(project, 'ulimit -n 14; exec "$@"', *tuning(project)).finish(2)
    assert "the limit is 14. Raise it with `ulimit -n`" in run.stderr
