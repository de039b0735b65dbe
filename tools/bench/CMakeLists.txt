add_executable(pawl_bench
  bare.cc coordinator.cc main.cc problem.cc sleeper.cc table_worker.cc worker.cc)
target_link_libraries(pawl_bench PRIVATE pawl_client pawl_ps pawl_program PkgConfig::zmq)
# At -O2, g++ 12 leaves loops of unknown length scalar.
set_source_files_properties(problem.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_UNITY_BUILD_INCLUSION ON)
