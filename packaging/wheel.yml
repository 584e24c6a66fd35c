# The Python that a wheel is built for, and the tools that pack it. `./dev wheel` fills the version in.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=VERSION
  - auditwheel=6
  - nanobind=2.12
  - numpy=2
  - scikit-build-core=1
