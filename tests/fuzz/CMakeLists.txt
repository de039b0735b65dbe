# Every build runs the targets over their seeds. The fuzz preset also links each with libFuzzer.
file(GLOB targets CONFIGURE_DEPENDS *_target.cc)
add_library(pawl_fuzz STATIC choices.cc relay.cc ${targets})
target_link_libraries(pawl_fuzz PUBLIC pawl_ps pawl_client pawl_models pawl_test_support ZLIB::ZLIB)

add_executable(fuzz_seeds main.cc)
target_link_libraries(fuzz_seeds PRIVATE pawl_fuzz)
add_test(NAME fuzz_seeds COMMAND fuzz_seeds)
set_tests_properties(fuzz_seeds PROPERTIES TIMEOUT 600)

if(NOT PAWL_SANITIZE MATCHES "fuzzer")
  target_compile_options(pawl_fuzz PRIVATE -O0)
  add_library(pawl_fuzz_entry OBJECT entry.cc)
  target_compile_definitions(pawl_fuzz_entry PRIVATE PAWL_FUZZ_TARGET=kJobTarget)
  target_link_libraries(pawl_fuzz_entry PRIVATE pawl_common)
  return()
endif()

add_custom_target(fuzzers DEPENDS fuzz_seeds)
foreach(name Csv Idx Job Libsvm Manifest Safetensors Wire)
  string(TOLOWER fuzz_${name} program)
  add_executable(${program} entry.cc)
  target_compile_definitions(${program} PRIVATE PAWL_FUZZ_TARGET=k${name}Target)
  target_link_libraries(${program} PRIVATE pawl_fuzz)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${program})
endforeach()

# The preset compiles each library as one unit, which these cannot share. Highway includes its
# files again for each instruction set, and protoc repeats its file-local names.
set_source_files_properties(
  ${PROJECT_SOURCE_DIR}/common/math/vector_ops.cc
  ${PROJECT_SOURCE_DIR}/ps/shard/optimizer_kernels.cc
  TARGET_DIRECTORY pawl_common pawl_ps PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(pawl_proto PROPERTIES UNITY_BUILD OFF)
# Tracing every comparison, UBSan's included, costs more runs than it gains.
foreach(library pawl_common pawl_checkpoint pawl_ps pawl_client)
  target_compile_options(${library} PRIVATE -fno-sanitize-coverage=trace-cmp)
endforeach()
# Coverage should lead into Pawl's code, not into the harness or the generated parsers.
target_compile_options(pawl_proto PRIVATE -fno-sanitize=all)
target_compile_options(pawl_fuzz PRIVATE -fno-sanitize=fuzzer-no-link)
target_compile_options(pawl_test_support PRIVATE -fno-sanitize=fuzzer-no-link)
