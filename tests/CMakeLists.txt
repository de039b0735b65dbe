find_package(GTest REQUIRED CONFIG)

# A test may include any file.
include_directories(${PROJECT_SOURCE_DIR})
add_library(pawl_ps INTERFACE)
target_link_libraries(pawl_ps INTERFACE pawl_ps_coordinator pawl_ps_shard)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(cuda)
add_subdirectory(cluster)
add_subdirectory(fuzz)

# Two classes with one name link without complaint, and then run each other's code. In one file they
# do not compile.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ../common/*.h ../ps/*.h ../tools/*.h ../worker/*.h)
list(FILTER headers EXCLUDE REGEX "simd_targets")
list(TRANSFORM headers REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${headers})
file(CONFIGURE OUTPUT all_headers.cc CONTENT "${includes}")
add_library(all_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/all_headers.cc)
target_compile_options(all_headers PRIVATE -O0)
target_link_libraries(all_headers PRIVATE pawl_worker_client pawl_common_program)
