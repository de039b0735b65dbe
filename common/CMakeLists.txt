pawl_library(pawl_common
  FOLDERS . job math protocol shell transport
  PUBLIC pawl_proto absl::flat_hash_map fmt::fmt ${PAWL_GLOG} Threads::Threads
         nlohmann_json::nlohmann_json
  PRIVATE Iconv::Iconv PkgConfig::hwy PkgConfig::sodium ${PAWL_TOML} PkgConfig::xxhash
          PkgConfig::zmq)
target_include_directories(pawl_common PUBLIC ${PROJECT_SOURCE_DIR} include)

# What a program's main() needs, and a library must not do.
pawl_library(pawl_program FOLDERS program PUBLIC pawl_common PkgConfig::gflags)
target_compile_definitions(pawl_program PRIVATE PAWL_VERSION="${PROJECT_VERSION}")

# Highway includes it again for each instruction set.
set_source_files_properties(math/vector_ops.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
