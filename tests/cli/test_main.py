"""What every command says to a slip of the hand."""

from itertools import pairwise

import pytest

from gemmtune.cli import status
from gemmtune.cli.main import COMMANDS, main
from gemmtune.gemm import kernel_id
from tests.exports.journals import solution, write_journal
from tests.journal.records import quarantined
from tests.support import shape


@pytest.fixture
def say(project, capsys, monkeypatch):
    monkeypatch.chdir(project.folder)

    def run(line, expected=2):
        try:
            ended = main(line.split())
        except SystemExit as stop:
            ended = stop.code
        out, err = capsys.readouterr()
        assert ended == expected, err
        return err if expected else out

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("stauts out.csv", "Did you mean `gemmtune status`?"),
        ("quar", "Did you mean `gemmtune quarantine`?"),
        ("untuned.csv", "gemmtune -i untuned.csv"),
        ("example:qwen3_32b_tp8", "gemmtune -i example:qwen3_32b_tp8"),
        ("tune untuned.csv", "gemmtune tune -i untuned.csv"),
        ("tun -i untuned.csv", "Did you mean `gemmtune tune`?"),
        ("tune -i example:qwen", "the examples are deepseek_v3_tp8, "),
        ("check example:qwen", "the examples are deepseek_v3_tp8, "),
        ("frobnicate", "`gemmtune --help` lists them"),
        ("-i untuned.csv --exhuastive", "Did you mean --exhaustive?"),
        ("-i untuned.csv --up_to=5", "Did you mean --up-to?"),
        ("status out.csv --jsno", "Did you mean --json?"),
        ("status out.csv --zzz", "See `gemmtune status --help`"),
        ("status loop", "loop: its symbolic links form a loop"),
        ("-i untuned.csv -o loop/out.csv", "symbolic links form a loop"),
        ("-i untuned.csv -o ~nosuchuser/x.csv", "no home folder ~nosuchuser"),
        ("-i untuned.csv -o2 loop", "symbolic links form a loop"),
        ("record --to ~nosuchuser/x.log -- true", "no home folder ~nosuchuser"),
        ("record --to untuned.csv/x.log -- true", "cannot be written"),
        ("record --to x.log --", "no command to run"),
    ],
)
def test_a_slip_gets_one_line_that_helps(project, say, line, words):
    project.write_shapes(shape(8))
    (project.folder / "loop").symlink_to("loop")
    (message,) = say(line).splitlines()
    assert words in message


def test_a_refused_output_leaves_no_file_behind(project, say):
    project.write_shapes(shape(8))
    assert "left untouched" in say("-i untuned.csv -o untuned.csv")
    assert list(project.folder.iterdir()) == [project.input]


def test_help_has_an_example_and_every_command_before_the_flags(say):
    start = say("--help", 0).partition("options:")[0]
    assert all(f"\n  gemmtune {name} " in start for name in (*COMMANDS, "-i"))
    assert max(map(len, start.splitlines())) < 80


def test_tune_is_the_command_that_needs_no_name(project, say):
    project.write_shapes(shape(8))
    for options in ("--help", "-i untuned.csv --dry-run --json"):
        assert say(f"tune {options}", 0) == say(options, 0)
    project.gemmtune("tune", "-i", project.input, "-o", project.output, "--backend", "cpu")
    assert [row["M"] for row in project.rows()] == ["8"]


def test_running_out_of_memory_is_a_message(say, monkeypatch):
    monkeypatch.setattr(status, "execute", lambda _: bytearray(1 << 60))
    assert "out of host memory" in say("status out.csv")


def test_an_id_needs_only_a_start_that_no_other_has(project, say):
    write_journal(project, *(quarantined(solution(index)) for index in range(17)))
    ids = sorted(kernel_id(solution(index).kernel) for index in range(17))
    first, second = next((a, b) for a, b in pairwise(ids) if a[0] == b[0])

    for command in (f"quarantine {project.output} --release", f"repro {project.output}"):
        assert f"several ids: {first}, {second}" in say(f"{command} {first[0]}")
        assert "has no quarantine entry z" in say(f"{command} z")
    assert first in say(f"quarantine {project.output} --release {first[:5].upper()}", 0)
    assert project.state().quarantine.keys() == set(ids) - {first}
