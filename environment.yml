# Everything that building Pawl needs, for a machine without root. See docs/install.md.
name: pawl
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tools
  - binutils
  - c-compiler
  - ccache
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - pkg-config
  # Libraries
  - cppzmq
  - fmt
  - gflags
  - glog
  - isa-l
  - libhwy
  - libiconv
  - libabseil
  - libparquet >=21
  - libprotobuf
  - libsodium
  - nlohmann_json
  - openblas
  - prometheus-cpp
  - rocksdb
  - tomlplusplus
  - xxhash
  - zeromq
  - zlib
  - zstd
  # The Python package
  - python >=3.11
  - numpy
  - pip
  - pybind11
