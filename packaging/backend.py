"""Lets pip build Ferrule where only micromamba, mamba or conda is: `./dev wheel` fetches the compiler and libraries."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from scikit_build_core import build

# Only the wheel needs CMake, which this machine may lack.
WITHOUT_CMAKE: dict[str, str | list[str]] = {"wheel.cmake": "false"}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    return str(build.prepare_metadata_for_build_wheel(metadata_directory, WITHOUT_CMAKE))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    return str(build.build_sdist(sdist_directory, WITHOUT_CMAKE))


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    if sys.platform != "linux" or sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SystemExit("Ferrule needs Linux, and a CPython that has the GIL")
    # These variables isolate this interpreter, and would mislead the ones that the build starts.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = ["bash", "dev", "wheel", sysconfig.get_python_version(), wheel_directory]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SystemExit(done.returncode)
    return Path(done.stdout.strip()).name
