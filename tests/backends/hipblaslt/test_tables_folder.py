import sys

from tests.standin.build import ensure_tables

_IDENTIFY = """
import os, sys
os.environ["HIPBLASLT_TENSILE_LIBPATH"] = sys.argv[1]
from gemmtune.backends.hipblaslt.binding import Hipblaslt
from gemmtune.errors import UnusableDeviceError
binding = Hipblaslt(None)
binding.create_handle()
try:
    binding.identify_build()
except UnusableDeviceError as error:
    print(error)
"""


def test_a_variable_that_names_the_parent_of_the_tables_gets_the_right_folder(project, gpus):
    (folder := project.folder / "library" / "gfx1100").mkdir(parents=True)
    for table in ensure_tables("gfx1100").glob("*gfx1100*"):
        (folder / table.name).symlink_to(table)

    run = project.spawn(sys.executable, "-c", _IDENTIFY, folder.parent, on=gpus()).finish(0)

    assert run.stdout.endswith(f"set HIPBLASLT_TENSILE_LIBPATH={folder}\n")
