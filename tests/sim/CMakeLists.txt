file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(simulator ${sources})
target_link_libraries(simulator PRIVATE pawl_ps pawl_worker_client pawl_tests_support pawl_common_program)

# Sanitizers make a seed many times slower.
set(seeds 2000)
if(PAWL_SANITIZE)
  set(seeds 1000)
endif()
add_test(NAME simulator COMMAND simulator --seeds ${seeds} --tally)
# The cost makes it start first, since it takes longest.
set_tests_properties(simulator PROPERTIES TIMEOUT 1800 COST 1000)
