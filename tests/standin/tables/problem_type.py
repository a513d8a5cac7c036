"""The kind of GEMM that one table serves, in the three forms that Tensile spells it."""

from dataclasses import dataclass

from .entries import Record

BF16, FP16, FP32, FP8, FP8_FNUZ = "BFloat16", "Half", "Float", "Float8", "Float8_fnuz"
XF32, FP8_BF8, FP8_BF8_FNUZ = "XFloat32", "Float8BFloat8", "Float8BFloat8_fnuz"
TYPE_LETTERS = {BF16: "B", FP16: "H", FP32: "S", FP8: "F8", FP8_FNUZ: "F8N"}
TYPE_LETTERS |= {XF32: "S", FP8_BF8: "F8B8", FP8_BF8_FNUZ: "F8B8N"}
A_AND_B = {
    XF32: (FP32, FP32),
    FP8_BF8: (FP8, "BFloat8"),
    FP8_BF8_FNUZ: (FP8_FNUZ, "BFloat8_fnuz"),
}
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
        types = "S_MX" if self.input == XF32 else types
        features = f"{'_STA' * self.preshuffled}_BH_Bias_HA_S{SCALE_WORDS[self.scale]}_SAV"
        return f"Cijk_{self._operands}_{types}{features}_UserArgs"

    @property
    def fields(self) -> Record:
        return {
            **dict(zip(("aType", "bType", "computeInputType"), self._inputs, strict=True)),
            "f32XdlMathOp": self._math,
            "highPrecisionAccumulate": self.input != XF32,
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
            "TypesEqual": [*self._inputs[:2], self.output, self.output, self._inputs[2]],
            "F32XdlMathOp": self._math,
            "HighPrecisionAccumulate": self.input != XF32,
            "DataTypeE": self.output,
            "UseScaleAB": self.scale,
            "SwizzleTensorA": self.preshuffled,
            "BiasDataTypeWhiteList": self._bias_types,
        }

    @property
    def _inputs(self) -> tuple[str, str, str]:
        """A's type, B's, and the one that is multiplied."""
        a, b = A_AND_B.get(self.input, (self.input, self.input))
        return a, b, FP32 if self.input == XF32 else self.input

    @property
    def _math(self) -> str:
        return XF32 if self.input == XF32 else FP32

    @property
    def _operands(self) -> str:
        a, b = self.layout
        return f"{'Alik' if a == 'T' else 'Ailk'}_{'Bjlk' if b == 'T' else 'Bljk'}"

    @property
    def _bias_types(self) -> list[str]:
        return [FP32, FP16 if self.output == FP16 else BF16]
