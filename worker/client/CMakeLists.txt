pawl_library(pawl_client FOLDERS . PUBLIC pawl_common)
target_include_directories(pawl_client PUBLIC include)
# At -O2, g++ 12 leaves loops of unknown length scalar.
set_source_files_properties(task_rows.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_UNITY_BUILD_INCLUSION ON)

# libpawl: the same objects, for programs outside this project.
add_library(pawl_shared SHARED $<TARGET_OBJECTS:pawl_client>)
add_library(Pawl::client ALIAS pawl_shared)
target_link_libraries(pawl_shared PRIVATE pawl_common)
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
