pawl_folder(common/base
  PUBLIC absl::flat_hash_map absl::strings fmt::fmt ${PAWL_GLOG} Iconv::Iconv Threads::Threads
         nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::xxhash)
target_include_directories(pawl_common_base PUBLIC include)
pawl_folder(common/os USES common/base)
pawl_folder(common/device USES common/base)
pawl_folder(common/math USES common/base proto PRIVATE PkgConfig::hwy)
pawl_highway_source(math/vector_ops.cc)
pawl_folder(common/model USES common/math)
pawl_folder(common/job USES common/os proto PRIVATE ${PAWL_TOML})
pawl_folder(common/protocol USES common/job common/model)
pawl_folder(common/transport USES common/protocol PRIVATE PkgConfig::sodium PkgConfig::zmq)
pawl_folder(common/shell USES common/transport)
pawl_folder(common/run_folder USES common/transport)
pawl_folder(common/program USES common/base PUBLIC PkgConfig::gflags)
target_compile_definitions(pawl_common_program PRIVATE PAWL_VERSION="${PROJECT_VERSION}")
