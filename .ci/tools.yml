# The linters, and the second compiler with which the tests prove the plugin ABI. `./dev` creates it in .dev/tools.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22
  - clang-tools=22
  - libcxx-devel=22
