"""A user's folder, with one shape list and one output."""

import csv
import json
import shutil
import sys
from pathlib import Path

from gemmtune.gemm import DType, Scale, Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import LineReader
from gemmtune.journal.state import State
from gemmtune.journal.store import read_state
from tests.support.processes import Gpus, Run


def shape(m: int, n: int = 64, k: int = 128, dtype=DType.BF16, out=None, **more) -> Shape:
    return Shape(m, n, k, dtype, out or dtype, **more)


class Project:
    """Keywords of the methods that run something are `Run`'s: on, env and terminal."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.input, self.output = folder / "untuned.csv", folder / "tuned" / "tuned.csv"
        self.runs: list[Run] = []

    @property
    def files(self) -> RunFiles:
        return RunFiles.of(self.output)

    def write_shapes(self, *shapes: Shape) -> None:
        lines = [
            f"{s.m},{s.n},{s.k},{s.bias},torch.{s.dtype.value},torch.{s.out_dtype.value},"
            f"{s.scale is not Scale.NONE},{s.preshuffled}\n"
            for s in shapes
        ]
        self.input.write_text("M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n" + "".join(lines))

    def copy_from(self, other: "Project") -> None:
        """Take over its shape list, output and journal, as if its runs had happened here."""
        shutil.copy(other.input, self.input)
        shutil.copytree(other.output.parent, self.output.parent)

    def spawn(self, *command, **how) -> Run:
        records = self.folder / "runs" / str(len(self.runs))
        self.runs.append(Run(command, self.folder, records, **how))
        return self.runs[-1]

    def gemmtune(self, *arguments, status: int = 0, **how) -> Run:
        return self.spawn(sys.executable, "-m", "gemmtune", *arguments, **how).finish(status)

    def start(self, *options, on: Gpus | None = None, **how) -> Run:
        """Tune in the background: on the stand-in, else on the CPU or as `options` say."""
        backend = "hipblaslt" if on else "cpu"
        arguments = ("-i", self.input, "-o", self.output, "--backend", backend, *options)
        return self.spawn(sys.executable, "-m", "gemmtune", *arguments, on=on, **how)

    def tune(self, *options, status: int = 0, **how) -> Run:
        return self.start(*options, **how).finish(status)

    def close(self) -> None:
        for run in self.runs:
            run.stop()

    def rows(self) -> list[dict[str, str]]:
        with self.output.open(newline="") as file:
            return list(csv.DictReader(file))

    def kernels_in_rows(self) -> set[str]:
        return {row["kernelName"] for row in self.rows()}

    def quarantine(self) -> list[dict]:
        return json.loads(self.gemmtune("quarantine", self.output, "--json").stdout)

    def status(self) -> dict:
        return json.loads(self.gemmtune("status", self.output, "--json").stdout)

    def state(self) -> State:
        return read_state(self.files)

    def journal(self, kind: type = object) -> list:
        """Its records so far, oldest first."""
        path = self.files.journal
        lines = dict.fromkeys(path.read_bytes().splitlines() if path.exists() else [])
        records = map(LineReader().decode, lines)
        return [record for record in records if record and isinstance(record, kind)]
