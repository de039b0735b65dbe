add_subdirectory(client)

pawl_folder(worker/data/source USES common/store PRIVATE ZLIB::ZLIB PkgConfig::zstd)
pawl_folder(worker/data/samples USES common/base)
pawl_folder(worker/data/idx USES worker/data/source)
pawl_folder(worker/data/rows USES worker/data/samples worker/data/source common/job
  PRIVATE PkgConfig::xxhash)
pawl_folder(worker/data/text USES worker/data/rows PRIVATE PkgConfig::xxhash)
pawl_folder(worker/data/parquet USES worker/data/rows)
if(TARGET pawl_arrow)
  pawl_plugin(parquet pawl_arrow data/parquet/arrow/arrow_file.cc data/parquet/arrow/column_text.cc)
endif()
pawl_folder(worker/data/formats USES worker/data/parquet worker/data/text)
pawl_folder(worker/data/cache USES worker/data/formats PRIVATE PkgConfig::xxhash)
pawl_folder(worker/data USES worker/data/cache worker/data/idx common/device common/model)
pawl_folder(worker/data/follow USES worker/data common/run_folder)
pawl_folder(worker/models USES worker/data/samples common/device common/job common/math)
pawl_folder(worker/tasks USES worker/client worker/data/follow worker/models)

pawl_folder(worker/device/host USES common/device)
pawl_folder(worker/device/cpu USES worker/device/host common/math
  PRIVATE PkgConfig::hwy PkgConfig::openblas ${CMAKE_DL_LIBS})
pawl_vectorize(
  device/host/host_device.cc device/cpu/cpu_device.cc device/cpu/sparse_product.cc)
pawl_folder(worker/device USES worker/device/cpu cuda)

add_executable(worker main.cc)
target_link_libraries(worker PRIVATE
  pawl_common_program pawl_worker_device pawl_worker_tasks)
if(TARGET pawl_parquet)
  add_dependencies(worker pawl_parquet)
endif()
