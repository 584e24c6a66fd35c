"""The `ferrule` command, which is a native program inside the package."""

import os
import sys

from ferrule import _installed


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "ferrule")
    libraries = [os.environ.get("FERRULE_PLUGINS", "")]
    _installed.for_each_library(libraries.append)
    os.environ["FERRULE_PLUGINS"] = ":".join(libraries)
    # conda's Python looks for libraries in its environment first, and so finds drivers that the command would not.
    if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        os.environ.setdefault("FERRULE_DRIVERS", os.path.join(sys.base_prefix, "lib"))
    os.execv(program, ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
