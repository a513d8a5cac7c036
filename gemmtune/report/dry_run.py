"""What a run would do. It starts no worker and writes no file."""

from collections import defaultdict
from dataclasses import dataclass, replace

import msgspec

from gemmtune.backends.gpu.memory_needs import memory_needs
from gemmtune.gemm import Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.journal.state import State
from gemmtune.layers import Layer
from gemmtune.plural import counted
from gemmtune.report.facts import Facts
from gemmtune.report.steps import layer_of, layers_by_shape, out_of_reach
from gemmtune.report.wording import listing, typed
from gemmtune.supervisor.plan import Plan, sizes_to_cover


def memory_bytes(shape: Shape) -> int:
    """A GPU with less free cannot take the shape."""
    return sum(memory_needs(shape))


@dataclass(frozen=True)
class DryRun:
    plan: Plan  # with its further sizes
    files: RunFiles
    state: State

    @classmethod
    def of(cls, plan: Plan, files: RunFiles) -> "DryRun":
        state = read_current_state(files) if files.journal.exists() else State()
        return cls(replace(plan, sizes=sizes_to_cover(plan, plan.shapes)), files, state)

    def facts(self) -> Facts:
        plan = self.plan
        largest = max(
            (*plan.shapes, *(each.largest_shape for each in plan.sizes)), key=memory_bytes
        )
        facts = {
            "output": str(self.files.output),
            "shapes": len(plan.shapes),
            "tuned": sum(self.state.result(shape) is not None for shape in plan.shapes),
            "further_sizes": sum(each.count for each in plan.sizes),
            "layers": self._layers(),
            "models": [
                {"name": each.name, "reach": each.reach, "routed_share": each.routed_share}
                for each in plan.models
            ],
            "memory_bytes": memory_bytes(largest),
            "largest_shape": str(largest),
        }
        return dict(msgspec.to_builtins(facts))

    def lines(self, most: int | None) -> list[str]:
        facts = self.facts()
        work = counted(facts["shapes"], "shape")
        if facts["further_sizes"]:
            work += f" and {counted(facts['further_sizes'], 'further token count')}"
        lines = [f"Would tune {work} into {typed(self.files.output)}."]
        if facts["tuned"]:
            lines.append(f"It has {facts['tuned']:,} of those shapes already.")
        layers = [
            f"{each['name'] + ': ' if each['name'] else ''}{each['gemm']}, "
            f"{counted(each['shapes'], 'shape')}"
            for each in facts["layers"]
        ]
        lines += listing("Layers", layers, "-v lists them", most)
        for model in self.plan.models:
            if unreached := out_of_reach(model):
                lines.append(f"Out of reach in {model.name}: {unreached}.")
        return [
            *lines,
            f"Each GPU needs {facts['memory_bytes'] / 2**30:.1f} GiB free to time "
            f"{facts['largest_shape']},",
            "and more for the checks of its results.",
        ]

    def _layers(self) -> list[Facts]:
        known, by_layer = layers_by_shape(self.plan.models), defaultdict(list)
        for shape in self.plan.shapes:
            named = layer_of(shape, known)
            by_layer[named.name if named else None, str(Layer.of(shape))].append(shape)
        return [
            {"name": name, "gemm": text, "shapes": len(shapes)}
            for (name, text), shapes in by_layer.items()
        ]
