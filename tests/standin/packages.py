"""Unpacks packages of a Debian suite into a folder, leaving the system's apt state alone."""

import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import StandinUnavailable
from .tools import require, run

SUITES = ("sid", "experimental")
HIPBLASLT_PACKAGES = (
    "libhipblaslt1",
    "libhipblaslt-dev",
    "libhipblas-common-dev",
    "libamdhip64-dev",
)
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# Read after the system's settings, so its proxies still apply. Its hooks must not: they clean
# and refresh caches outside our folder.
PRIVATE_APT = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
Dir::Cache "{folder}/cache";
Dir::State "{folder}";
Dir::State::Lists "{folder}/lists";
Dir::State::status "{folder}/status";
Dir::Etc::SourceList "{folder}/sources.list";
Dir::Etc::SourceParts "{folder}/empty";
Dir::Etc::Preferences "{folder}/status";
Dir::Etc::PreferencesParts "{folder}/empty";
"""


def unpack_into(root: Path, suite: str, packages: Sequence[str]) -> None:
    require("dpkg-deb")
    source = f"deb [{_source_options()}] {_configured_mirror()} {suite} main\n"
    with tempfile.TemporaryDirectory(dir=root) as name:
        folder = Path(name)
        for part in ("lists/partial", "cache/archives/partial", "empty"):
            (folder / part).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "sources.list").write_text(source)
        (folder / "apt.conf").write_text(PRIVATE_APT.format(folder=folder))
        apt = ("apt-get", "-q", "-c", folder / "apt.conf")
        run(f"fetch Debian {suite}'s package list", *apt, "update")
        run(f"download {packages[0]} from Debian {suite}", *apt, "download", *packages, cwd=folder)
        for package in folder.glob("*.deb"):
            run(f"unpack {package.name}", "dpkg-deb", "--extract", package, root)


def _source_options() -> str:
    return f"arch=amd64 signed-by={KEYRING}" if KEYRING.exists() else "arch=amd64"


def _configured_mirror() -> str:
    """The source of this system's own release, since security and vendor archives have no sid."""
    # --no-release-info reads the sources alone, so it works before any `apt-get update`.
    listing = run(
        "read the apt sources",
        *("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"),
    )
    system = platform.freedesktop_os_release()
    releases = {system.get("VERSION_CODENAME"), "oldstable", "stable", "testing", "unstable", "sid"}
    sources = [line.partition(" ") for line in listing.splitlines()]
    mirrors = [address for address, _, release in sources if release in releases]
    if system.get("ID") != "debian" or not mirrors:
        raise StandinUnavailable("the apt sources name no Debian mirror")
    # Vendors reuse Debian's release names, so prefer the conventional path.
    return min(mirrors, key=lambda address: not address.endswith(("/debian/", "/debian.list/")))
