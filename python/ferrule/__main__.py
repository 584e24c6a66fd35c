"""The `ferrule` command, which is a native program inside the package."""

import os
import sys

from ferrule import _installed


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "ferrule")
    libraries = [os.environ.get("FERRULE_PLUGINS", "")]
    _installed.for_each_library(libraries.append)
    os.environ["FERRULE_PLUGINS"] = ":".join(libraries)
    os.execv(program, ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
