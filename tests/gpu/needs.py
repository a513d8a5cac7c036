"""This module has the marks that skip a test where a real GPU or its compiler is missing."""

import shutil
from pathlib import Path

import pytest

nvidia_gpu = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="no NVIDIA GPU")
nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
