pawl_unit_test(common pawl_common_job pawl_common_model pawl_common_program)
pawl_unit_test(job pawl_common_protocol)
target_compile_definitions(job_test PRIVATE PAWL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
pawl_unit_test(optimizer pawl_ps PkgConfig::hwy)
pawl_unit_test(checkpoint pawl_ps pawl_tests_support pawl_tools_pawl_ckpt)
pawl_unit_test(launch pawl_tools_pawl_launch)
pawl_unit_test(run pawl_tools_pawl_run)
pawl_unit_test(tables pawl_ps pawl_tests_support)
pawl_unit_test(worker pawl_worker_data pawl_worker_device pawl_worker_models
  PkgConfig::hwy PkgConfig::openblas PkgConfig::zstd ZLIB::ZLIB ${CMAKE_DL_LIBS})
# allocation_test.cc counts the calls of operator new.
target_link_options(worker_test PRIVATE LINKER:--wrap=_Znwm)
pawl_unit_test(protocol pawl_ps pawl_worker_client pawl_tests_support)
# steady_step_test.cc counts the calls of aligned operator new.
target_link_options(protocol_test PRIVATE LINKER:--wrap=_ZnwmSt11align_val_t)
