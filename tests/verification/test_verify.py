import csv
import json

import pytest

from gemmtune.consumers.aiter.rows import COLUMNS, HEADER
from gemmtune.gemm import kernel_id
from tests.support import needs, shape
from tests.verification.test_rows import GENERATIONS, text_of


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def shape_key(row):
    return int(row["M"]), int(row["N"]), int(row["K"])


def slow_row(clean, rows, spared):
    """One with another row's solution, which by the stand-in's model is far behind the default."""
    model = clean.run.model_times_us()
    defaults = {
        (s.m, s.n, s.k): result.default.solution.kernel for s, result in clean.results.items()
    }

    def slowness(pair):
        times_us = model[key := shape_key(pair[0])]
        return times_us.get(pair[1]["kernelName"], 0) / times_us[defaults[key]]

    row, donor = max(((r, d) for r in rows if r not in spared for d in rows), key=slowness)
    return row | {"solidx": donor["solidx"], "kernelName": donor["kernelName"]}


def test_each_kind_of_bad_row_is_named_and_mended(project, gpus, clean, tmp_path):
    (kernel,) = clean.winners(1)
    rows = clean.project.rows()
    faulty = next(row for row in rows if row["kernelName"] == kernel)
    sound = [row for row in rows if row["kernelName"] != kernel]
    good, moved, gone = sound[:3]
    listed = [
        good,
        moved | {"solidx": faulty["solidx"]},
        gone | {"solidx": "999999999", "kernelName": "withdrawn"},
        slow_row(clean, sound, spared=sound[:3]),
        faulty,
        good | {"M": "77", "libtype": "asm"},
    ]
    source, target = project.folder / "theirs.csv", project.folder / "mended.csv"
    source.write_text(text := text_of(HEADER.removeprefix("gfx,"), *listed))
    (scratch := tmp_path / "scratch").mkdir()

    run = project.gemmtune(
        *("verify", source, "--json", "--fix", "--to", target),
        on=gpus(1, abort=kernel),
        env={"TMPDIR": str(scratch)},
    )

    report = json.loads(run.stdout)
    assert (report["good"], report["bad"], report["not_checked"]) == (1, 4, 1)
    expected = [
        ("now names another kernel", "found by name"),
        ("has no solution 999999999", "tuned again"),
        ("slower than the default", "tuned again"),
        ("memory fault", "tuned again"),
    ]
    for row, (words, remedy) in zip(report["rows"][1:5], expected, strict=True):
        assert words in row["reason"] and row["remedy"] == remedy, row
    (fault,) = report["faults"]
    assert fault["id"] == report["rows"][4]["fault"] == kernel_id(kernel)
    assert "Memory access fault" in fault["message"] and fault["explanation"]
    mended = read(target)
    assert tuple(mended[0]) == COLUMNS and list(map(shape_key, mended)) == list(
        map(shape_key, listed)
    )
    assert [row["kernelName"] for row in mended[:2]] == [good["kernelName"], moved["kernelName"]]
    assert mended[5] == listed[5] and kernel not in target.read_text()
    assert "No gfx is named in 5 rows" in run.stderr
    assert source.read_text() == text and not list(scratch.iterdir())


def test_a_kernel_that_is_wrong_at_one_row_is_bad_in_all_and_fix_replaces_all(project, gpus):
    # No size is padded to these rows, so each is run at its own M alone, and only 11 is odd.
    project.write_shapes(shape(10), shape(11), shape(12), shape(200, 1024))
    project.tune("--up-to", 0, on=gpus(1, arch="gfx942"))
    *alike, sound = project.rows()
    (kernel,) = {row["kernelName"] for row in alike}
    assert sound["kernelName"] != kernel
    source, target = project.folder / "theirs.csv", project.folder / "mended.csv"
    source.write_text(project.output.read_text())
    on = gpus(1, arch="gfx942", odd=kernel)

    check = project.gemmtune("verify", source, "--json", on=on, status=1)
    # Another machine, which has yet to learn of the kernel.
    elsewhere = {"XDG_STATE_HOME": str(project.folder / "state")}
    fix = project.gemmtune(
        "verify", source, "--json", "--fix", "--to", target, on=on, env=elsewhere
    )
    remembered = project.gemmtune("verify", source, "--json", on=on, status=1)

    for run in (check, fix, remembered):
        rows = json.loads(run.stdout)["rows"]
        assert [row["standing"] for row in rows] == ["bad", "bad", "bad", "good"]
        assert [row["fault"] for row in rows[:3]] == [kernel_id(kernel)] * 3
        assert rows[1]["reason"].startswith("its kernel is wrong: ")
        for row in (rows[0], rows[2]):
            assert row["reason"].startswith(f"its kernel is wrong at {shape(11)}, and so may")
    assert [row["remedy"] for row in json.loads(fix.stdout)["rows"][:3]] == ["tuned again"] * 3
    assert list(map(shape_key, read(target))) == list(map(shape_key, project.rows()))
    exports = target.with_name("mended.csv.exports").iterdir()
    assert not [path for path in (target, *exports) if f",{kernel}," in path.read_text()]


def test_upgrade_fails_the_file_and_fix_finds_its_kernel_in_the_new_build(project, gpus):
    needs.second_build()
    # Not gfx1100, whose solutions come so early that the two builds number them alike.
    old, new = gpus(1, arch="gfx1201"), gpus(1, "--suite", "experimental", arch="gfx1201")
    project.write_shapes(shape(8))
    project.tune(on=old)
    built_for, default = (
        project.state().identity,
        project.state().results[shape(8)].default.solution,
    )
    # The default, since the stand-in times a kernel by its name and any other may now be slow.
    row = project.rows()[0] | {"solidx": str(default.index), "kernelName": default.kernel}
    source, target = project.folder / "old.csv", project.folder / "mended.csv"
    source.write_text(text_of(HEADER, row))

    fix = project.gemmtune("verify", source, "--json", "--fix", "--to", target, on=new)

    report = json.loads(fix.stdout)
    if report["identity"]["library_version"] == built_for.library_version:
        pytest.skip("Debian's two suites hold the same release at present")
    assert report["identity"]["library_fingerprint"] != built_for.library_fingerprint
    assert [each["remedy"] for each in report["rows"]] == ["found by name"]
    assert read(target)[0]["solidx"] != row["solidx"]


def test_bad_row_fails_the_command_with_its_line(project, gpus):
    (source := project.folder / "tuned.csv").write_text(text_of(HEADER, {"solidx": "8"}, {}))

    run = project.gemmtune("verify", source, on=gpus(1), status=1)

    assert f"{source}:2: {shape(16)}: it has the key of line 3" in run.stdout


def test_file_with_nothing_to_check_says_so(project, gpus):
    (source := project.folder / "tuned.csv").write_text(text_of(GENERATIONS[2], {}))

    elsewhere = project.gemmtune("verify", source, on=gpus(1))

    assert "1 not checked: for gfx942 with 304 CUs" in elsewhere.stdout
    assert "NOTHING WAS CHECKED" in elsewhere.stdout
