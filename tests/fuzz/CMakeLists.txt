# Every build runs the targets over their seeds. The fuzz preset also links each with libFuzzer.
file(GLOB targets CONFIGURE_DEPENDS *_target.cc)
add_library(pawl_fuzz STATIC choices.cc relay.cc text_input.cc ${targets})
target_link_libraries(pawl_fuzz PUBLIC
  pawl_ps pawl_worker_client pawl_worker_data pawl_tools_pawl_report pawl_tests_support ZLIB::ZLIB)

add_executable(fuzz_seeds main.cc)
target_link_libraries(fuzz_seeds PRIVATE pawl_fuzz)
add_test(NAME fuzz_seeds COMMAND fuzz_seeds)
set_tests_properties(fuzz_seeds PROPERTIES TIMEOUT 600)

if(NOT PAWL_SANITIZE MATCHES "fuzzer")
  target_compile_options(pawl_fuzz PRIVATE -O0)
  add_library(pawl_fuzz_entry OBJECT entry.cc)
  target_compile_definitions(pawl_fuzz_entry PRIVATE PAWL_FUZZ_TARGET=kJobTarget)
  target_link_libraries(pawl_fuzz_entry PRIVATE pawl_common_base PkgConfig::zstd)
  return()
endif()

add_custom_target(fuzzers DEPENDS fuzz_seeds)
foreach(name Cache Csv Events Idx Job Libsvm Manifest Records Safetensors Wire)
  string(TOLOWER fuzz_${name} program)
  add_executable(${program} entry.cc)
  target_compile_definitions(${program} PRIVATE PAWL_FUZZ_TARGET=k${name}Target)
  target_link_libraries(${program} PRIVATE pawl_fuzz PkgConfig::zstd)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${program})
endforeach()

# Tracing every comparison, UBSan's included, costs more runs than it gains.
foreach(folder common ps worker/client)
  get_directory_property(libraries DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} BUILDSYSTEM_TARGETS)
  set_property(TARGET ${libraries} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
endforeach()
# Coverage should lead into Pawl's code, not into the harness or the generated parsers.
target_compile_options(pawl_proto PRIVATE -fno-sanitize=all)
target_compile_options(pawl_fuzz PRIVATE -fno-sanitize=fuzzer-no-link)
target_compile_options(pawl_tests_support PRIVATE -fno-sanitize=fuzzer-no-link)
