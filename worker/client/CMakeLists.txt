pawl_folder(worker/client USES common/run_folder common/shell)
target_include_directories(pawl_worker_client PUBLIC include)
pawl_vectorize(task_rows.cc)

# libpawl: the same objects, for programs outside this project.
add_library(pawl_shared SHARED $<TARGET_OBJECTS:pawl_worker_client>)
add_library(Pawl::client ALIAS pawl_shared)
target_link_libraries(pawl_shared PRIVATE pawl_common_run_folder pawl_common_shell)
target_compile_features(pawl_shared INTERFACE cxx_std_20)
target_include_directories(pawl_shared INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(pawl_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(pawl_shared PROPERTIES
  OUTPUT_NAME pawl
  EXPORT_NAME client
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
