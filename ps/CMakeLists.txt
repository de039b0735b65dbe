add_subdirectory(checkpoint)
add_subdirectory(monitor)

pawl_library(pawl_ps
  FOLDERS coordinator shard tables
  PUBLIC pawl_checkpoint
  PRIVATE PkgConfig::hwy)
# Highway includes it again for each instruction set.
set_source_files_properties(shard/optimizer_kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(ps_server main.cc coordinator_thread.cc server.cc)
target_link_libraries(ps_server PRIVATE pawl_monitor pawl_ps pawl_program)
