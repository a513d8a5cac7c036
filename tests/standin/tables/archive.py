"""Ready-made tables in a tar archive, which has a folder for each ROCm release's format."""

import gzip
import re
import tarfile
from pathlib import Path, PurePosixPath

from .. import StandinUnavailable

# AMD's dense gfx942 solutions. They lie beside the checkout and are no part of it.
DENSE_GFX942 = (
    Path(__file__).resolve().parents[4] / "shared/data/hipblaslt/gfx942_dense_tables.tar.xz"
)


def release_of(packages_root: Path) -> str:
    """The ROCm release, such as 7.1.1. The library's own version number is another."""
    with gzip.open(packages_root / "usr/share/doc/libhipblaslt1/changelog.Debian.gz", "rt") as log:
        return re.search(r"\((?:\d+:)?([\d.]+)", log.readline())[1]


def unpack_release_into(folder: Path, archive: Path, release: str) -> None:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                path = PurePosixPath(member.name)
                if member.isfile() and path.parent.name == release:
                    (folder / path.name).write_bytes(tar.extractfile(member).read())
    except (tarfile.TarError, EOFError) as error:
        raise StandinUnavailable(f"{archive} is not a whole tar archive") from error
    if not any(folder.iterdir()):
        raise StandinUnavailable(f"{archive} has no folder {release}, for this build's format")
