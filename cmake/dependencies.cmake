# Every third-party library but CUDA's. tools/install_deps.sh or environment.yml installs them.
set(missing "")
set(from_conda OFF)

macro(pawl_need_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing ${name})
  endif()
endmacro()

# Defines PkgConfig::NAME.
macro(pawl_need_module name module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
    if(NOT ${name}_FOUND)
      list(APPEND missing ${module})
    endif()
  endif()
endmacro()

find_package(Threads REQUIRED)
pawl_need_package(PkgConfig)
if(PAWL_PYTHON)
  pawl_need_package(Python 3.11 COMPONENTS Interpreter Development.Module)
endif()

# An active conda environment gives all of the libraries or none. One that was made for PyTorch has
# its own Protobuf, protoc and fmt, which must not be found by way of PATH and mixed with the rest.
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS "$ENV{CONDA_PREFIX}/include/rocksdb")
  set(from_conda ON)
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

# Only Protobuf's own package knows which parts of Abseil it needs, but Debian ships none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  pawl_need_package(Protobuf MODULE)
endif()
if(NOT TARGET protobuf::protoc)
  list(APPEND missing protoc)
endif()
pawl_need_package(fmt)
pawl_need_package(absl CONFIG)
pawl_need_package(Iconv)  # Part of glibc, unless conda's header hides that one.
pawl_need_package(nlohmann_json)
pawl_need_package(ZLIB)
if(PAWL_PYTHON AND Python_FOUND)
  pawl_need_package(pybind11 2.10 CONFIG)
endif()
pawl_need_module(gflags gflags)
pawl_need_module(hwy libhwy)
pawl_need_module(isal libisal)
pawl_need_module(openblas openblas)
pawl_need_module(sodium libsodium)
pawl_need_module(xxhash libxxhash)
pawl_need_module(zmq libzmq)
pawl_need_module(zstd libzstd)
# conda-forge's builds of these have no pkg-config file.
if(NOT from_conda)
  pawl_need_module(glog libglog)
  pawl_need_module(toml tomlplusplus)
  set(PAWL_GLOG PkgConfig::glog)
  set(PAWL_TOML PkgConfig::toml)
else()
  pawl_need_package(glog CONFIG)
  pawl_need_package(tomlplusplus CONFIG)
  set(PAWL_GLOG glog::glog)
  set(PAWL_TOML tomlplusplus::tomlplusplus)
endif()
find_path(PAWL_CPPZMQ_FOLDER zmq.hpp)
if(NOT PAWL_CPPZMQ_FOLDER)
  list(APPEND missing cppzmq)
endif()
# RocksDB's pkg-config file forces its own -std flag.
find_library(PAWL_ROCKSDB_LIBRARY rocksdb)
if(NOT PAWL_ROCKSDB_LIBRARY)
  list(APPEND missing RocksDB)
endif()
# Debian ships neither a CMake package nor a pkg-config file for it.
find_library(PAWL_PROMETHEUS_CORE prometheus-cpp-core)
find_library(PAWL_PROMETHEUS_PULL prometheus-cpp-pull)
if(NOT PAWL_PROMETHEUS_CORE OR NOT PAWL_PROMETHEUS_PULL)
  list(APPEND missing prometheus-cpp)
endif()

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR
    "Building Pawl needs what was not found: ${missing}.\n"
    "On Debian, run tools/install_deps.sh. Without root, create and activate the conda "
    "environment in environment.yml. See docs/install.md.")
endif()
