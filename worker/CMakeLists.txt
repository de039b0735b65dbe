# The built-in models, their data and the CPU device.
pawl_library(pawl_models
  FOLDERS cpu data models
  PUBLIC pawl_common
  PRIVATE PkgConfig::hwy PkgConfig::openblas ZLIB::ZLIB ${CMAKE_DL_LIBS})
# At -O2, g++ 12 leaves loops of unknown length scalar.
target_compile_options(pawl_models PRIVATE $<$<CONFIG:Release>:-O3>)
# Highway includes it again for each instruction set.
set_source_files_properties(cpu/sparse_product.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

pawl_library(pawl_worker FOLDERS . PUBLIC pawl_models pawl_cuda)

add_subdirectory(client)

add_executable(worker main.cc)
target_link_libraries(worker PRIVATE pawl_worker pawl_client pawl_program)
