"""The lines that close a run: anything unsafe, then the gain, then the next command.

When all is well they are at most 12, of 80 columns. `details` has the rest.
"""

import signal
from dataclasses import dataclass

from gemmtune.consumers.aiter.rows import has_key
from gemmtune.consumers.consumer import UnsafeRows
from gemmtune.exports.folder import exports_folder
from gemmtune.journal.files import RunFiles
from gemmtune.plural import counted
from gemmtune.report.coverage import covered_text
from gemmtune.report.diagnosis import diagnosis
from gemmtune.report.facts import Facts, run_facts
from gemmtune.report.gain import describe_gain
from gemmtune.report.run_status import RunStatus
from gemmtune.report.serving import served_shapes, servers, why_no_server
from gemmtune.report.unsafe import unsafe_defaults_warning, unsafe_rows_in, unsafe_rows_warning
from gemmtune.report.wording import listing, packed, typed
from gemmtune.supervisor.run import Ending

_LISTED = 3


@dataclass(frozen=True)
class Summary:
    status: RunStatus
    ending: Ending
    files: RunFiles
    has_aiter_lists: bool = False

    def lines(self) -> list[str]:
        done = [*packed(self._work()), *describe_gain(self.status), *packed(self._written())]
        return [*self.problems(), *done, *self.next_steps()]

    def facts(self) -> Facts:
        ending = self.ending
        return run_facts(self.status, self.files, self.unsafe_rows) | {
            "rows_written": ending.rows_written,
            "signal": ending.interrupt,
            "exports": [
                {
                    "format": each.kind.name,
                    "path": str(each.path),
                    "shapes": len(each.export.held) if each.export else 0,
                    "further_sizes": each.export.covered_sizes if each.export else 0,
                    "why_none": each.obstacle,
                }
                for each in ending.exports
            ],
            "next": self.next_command,
        }

    def problems(self) -> list[str]:
        status, state, out = self.status, self.status.state, typed(self.files.output)
        more = f"gemmtune status {out}"
        lines = [
            *unsafe_defaults_warning(status, more, _LISTED),
            *self._unreplaced_defaults(),
            *unsafe_rows_warning(self.unsafe_rows, more, _LISTED),
            *diagnosis(state, out),
        ]
        if rejections := len(state.rejections()):
            lines.append(f"Rejected as wrong ({rejections}), and in no file of ours: {more}")
        failures = [f"{shape}: {reason}" for shape, reason in status.failures.items()]
        lines += listing("No row for", failures, more, _LISTED)
        uncovered = [
            f"{each.missing} of {each.layer}: {each.failures[0]}"
            for each in status.coverage
            if each.missing and each.failures
        ]
        lines += listing("Not covered", uncovered, more, _LISTED)
        return lines + [
            f"No {each.kind.name} export: {each.obstacle}."
            for each in self.ending.exports
            if each.export and each.obstacle
        ]

    @property
    def unsafe_rows(self) -> UnsafeRows | None:
        return unsafe_rows_in(each.export for each in self.ending.exports)

    @property
    def servers(self) -> list[str]:
        return servers(self.status, list(served_shapes(self.ending.exports)))

    @property
    def next_command(self) -> str | None:
        if self.ending.interrupt or not self.servers:
            return None
        return f"gemmtune env {typed(self.files.output)} --for {self.servers[0]}"

    def next_steps(self) -> list[str]:
        out = typed(self.files.output)
        if number := self.ending.interrupt:
            return [f"Interrupted by {signal.Signals(number).name}. The same command resumes."]
        details = f"Details: gemmtune status {out}"
        if self.next_command:
            others = [f"# or {', '.join(self.servers[1:])}"] if self.servers[1:] else []
            return [details, *packed([f"Next: {self.next_command}", *others])]
        if not self.status.rows:
            return [details]
        unserved = f"No export serves these shapes. For the reasons: gemmtune export {out}"
        return [details, why_no_server(self.status) or unserved]

    def _unreplaced_defaults(self) -> list[str]:
        served = served_shapes(self.ending.exports).values()
        count = len(set(self.status.unsafe_defaults).difference(*served))
        if not count or why_no_server(self.status):
            return []
        command = f"gemmtune export {typed(self.files.output)}"
        return [f"  No export holds {count} of these shapes. For the reasons: {command}"]

    def _work(self) -> list[str]:
        status, state = self.status, self.status.state
        said = [f"Tuned {len(status.rows)} of {status.total} shapes."]
        said += filter(None, [covered_text(status.coverage)])
        if status.earlier_rows:
            said.append(f"Earlier runs tuned {len(status.earlier_rows):,} more.")
        if status.skipped:
            said.append(f"Skipped {status.skipped} with a row that is not ours; see --all.")
        if status.quick_rows:
            said.append(f"{len(status.quick_rows):,} had a quick search only.")
        if slower := status.slower_rows:
            loss = max(1 / (row.speedup or 1) - 1 for row in slower)
            said.append(
                f"In {counted(len(slower), 'row')}, a default for that exact M alone is faster: "
                f"we take up to {loss * 100:.0f} % longer."
            )
        if status.slower_routes:
            sizes = counted(len(status.slower_routes), "size")
            said.append(f"aiter's padding makes {sizes} slower than the default.")
        if remembered := sum(entry.remembered for entry in state.quarantine.values()):
            said.append(f"Kept out {counted(remembered, 'kernel')} that faulted in other runs.")
        elif status.rows and not self.problems():
            said.append("No kernel was found unsafe.")
        if state.identity and state.identity.backend == "cpu":
            said.append("Memory-safety checks need a GPU, and were skipped.")
        elif unaudited := sum(bool(row.audit.left_out) for row in status.rows):
            said.append(f"Some safety checks were skipped for {counted(unaudited, 'shape')}.")
        return said

    def _written(self) -> list[str]:
        files, served = self.files, served_shapes(self.ending.exports)
        said = [f"Wrote {counted(self.ending.rows_written, 'row')} to {typed(files.output)}."]
        if keyless := {row.shape for row in self.status.rows if not has_key(row.shape)}:
            said = said if self.ending.rows_written else []
            said.append(f"aiter's CSV cannot hold {counted(len(keyless), 'tuned shape')}.")
            if held := len(keyless - keyless.difference(*served.values())):
                said.append(f"{typed(exports_folder(files.output))} has {held:,} of them.")
        if "aiter" in self.servers:
            (path,) = (each.path for each in self.ending.exports if each.kind.name == "aiter")
            said.append(f"For aiter: {typed(path)}")
        if self.has_aiter_lists:
            said.append(f"For aiter's own tuners: {typed(files.aiter_lists)}")
        return said
