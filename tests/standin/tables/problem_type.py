"""The kind of GEMM that one table serves, in the three forms that Tensile spells it."""

from dataclasses import dataclass

from .entries import Record

BF16, FP16, FP32, FP8, FP8_FNUZ = "BFloat16", "Half", "Float", "Float8", "Float8_fnuz"
TYPE_LETTERS = {BF16: "B", FP16: "H", FP32: "S", FP8: "F8", FP8_FNUZ: "F8N"}
SCALE_WORDS = {"": "", "Scalar": "_SAB", "Vector": "_SABV"}


@dataclass(frozen=True)
class ProblemType:
    input: str
    output: str
    scale: str = ""
    preshuffled: bool = False
    layout: str = "TN"

    @property
    def operation(self) -> str:
        return f"Contraction_l_{self._operands}_Cijk_Dijk"

    @property
    def name_prefix(self) -> str:
        """What runtime/kernel.h reads. STA, for a swizzled tensor A, is our own word."""
        types = f"{TYPE_LETTERS[self.input]}{TYPE_LETTERS[self.output]}S"
        features = f"{'_STA' * self.preshuffled}_BH_Bias_HA_S{SCALE_WORDS[self.scale]}_SAV"
        return f"Cijk_{self._operands}_{types}{features}_UserArgs"

    @property
    def fields(self) -> Record:
        return {
            **dict.fromkeys(("aType", "bType", "computeInputType"), self.input),
            **dict.fromkeys(("cType", "dType", "eType"), self.output),
            "operationIdentifier": self.operation,
            "transA": self.layout[0] == "T",
            "transB": self.layout[1] == "T",
            "useScaleAB": self.scale,
            "swizzleTensorA": self.preshuffled,
            "biasDataTypeWhiteList": self._bias_types,
        }

    @property
    def predicate_values(self) -> Record:
        return {
            "OperationIdentifierEqual": self.operation,
            "TypesEqual": [self.input, self.input, self.output, self.output, self.input],
            "DataTypeE": self.output,
            "UseScaleAB": self.scale,
            "SwizzleTensorA": self.preshuffled,
            "BiasDataTypeWhiteList": self._bias_types,
        }

    @property
    def _operands(self) -> str:
        a, b = self.layout
        return f"{'Alik' if a == 'T' else 'Ailk'}_{'Bjlk' if b == 'T' else 'Bljk'}"

    @property
    def _bias_types(self) -> list[str]:
        return [FP32, FP16 if self.output == FP16 else BF16]
