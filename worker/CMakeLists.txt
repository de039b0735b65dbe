# The built-in models, their data, and a device that needs no BLAS.
pawl_library(pawl_models
  FOLDERS data host models
  PUBLIC pawl_common Iconv::Iconv
  PRIVATE PkgConfig::xxhash ZLIB::ZLIB)

pawl_library(pawl_cpu
  FOLDERS cpu
  PUBLIC pawl_models
  PRIVATE PkgConfig::hwy PkgConfig::openblas ${CMAKE_DL_LIBS})
# At -O2, g++ 12 leaves loops of unknown length scalar.
target_compile_options(pawl_cpu PRIVATE $<$<CONFIG:Release>:-O3>)
set_source_files_properties(host/host_device.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_UNITY_BUILD_INCLUSION ON)
# Highway includes it again for each instruction set.
set_source_files_properties(cpu/sparse_product.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

pawl_library(pawl_worker FOLDERS . PUBLIC pawl_cpu pawl_cuda)

add_subdirectory(client)

add_executable(worker main.cc)
target_link_libraries(worker PRIVATE pawl_worker pawl_client pawl_program)
