"""The little that each library must supply."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from gemmtune.backends.gpu.descriptors import Descriptors
from gemmtune.backends.gpu.library import Algo, Library
from gemmtune.backends.gpu.native import Functions
from gemmtune.gemm import Device, Family, Shape, Solution


class Solutions(ABC):
    """The solutions that a library offers for one shape."""

    suggested: list[int]

    @property
    @abstractmethod
    def space(self) -> Mapping[int, Family]: ...

    @abstractmethod
    def describe(self, index: int) -> Solution | None: ...

    @abstractmethod
    def prepare(self, index: int) -> tuple[Algo, int] | None:
        """What to launch and its workspace in bytes, if it passes the library's support check."""

    @abstractmethod
    def workspace_for(self, index: int, resized: Descriptors) -> int | None:
        """The support check for the same layer with another token count: None if it fails."""

    @abstractmethod
    def default_for(self, resized: Descriptors) -> int | None:
        """The heuristic's first answer for the same layer with another token count."""

    def roundings(self, index: int) -> int:
        """How often the solution rounds a sum to the output type."""
        return 1


class Binding(Library, ABC):
    """Names, constants, structures and the enumeration of solutions. Loading touches no GPU."""

    # Whether one solution launches differently when it is told of less workspace.
    adapts_to_workspace: ClassVar[bool] = False

    def devices(self) -> list[Device]:
        return [self.device(number) for number in range(self.runtime.device_count())]

    @abstractmethod
    def device(self, number: int) -> Device: ...

    @abstractmethod
    def mapping_calls(self) -> Functions:
        """The runtime's virtual memory functions."""

    @abstractmethod
    def identify_build(self) -> tuple[str, str]:
        """The loaded library's version and fingerprint. Raises if it cannot serve this GPU."""

    @abstractmethod
    def missing_feature(self, shape: Shape) -> str | None:
        """Why this build cannot be asked for the shape, if so."""

    @abstractmethod
    def enumerate(self, descriptors: Descriptors) -> Solutions: ...
