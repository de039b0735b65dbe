# The CUDA device's own source on the host. This needs no toolkit.
file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_in/*.cc)
set(device_sources cuda_device.cc pass_memory.cc registered_memory.cc streams.cc)
list(TRANSFORM device_sources PREPEND ${PROJECT_SOURCE_DIR}/cuda/)
add_executable(cuda_stand_in_test
  comparison_test.cc stand_in_test.cc ${stand_in_sources} ${device_sources})
target_include_directories(cuda_stand_in_test BEFORE PRIVATE stand_in/include)
target_compile_options(cuda_stand_in_test PRIVATE -O0 -g1)
target_link_libraries(cuda_stand_in_test PRIVATE
    pawl_common_transport pawl_worker_device_cpu pawl_worker_models GTest::gtest_main)
if(NOT PAWL_SANITIZE MATCHES "thread")
  target_compile_options(cuda_stand_in_test PRIVATE -fsanitize=address)
  target_link_options(cuda_stand_in_test PRIVATE -fsanitize=address)
endif()
add_test(NAME cuda_stand_in COMMAND cuda_stand_in_test --gtest_brief=1)
set_tests_properties(cuda_stand_in PROPERTIES TIMEOUT 600 ENVIRONMENT PAWL_REQUIRE_GPU=1)

# The same comparisons on a real GPU. Without one, each prints why it skips.
if(TARGET pawl_cuda_kernels)
  add_executable(cuda_gpu_test comparison_test.cc cublas_load_test.cc)
  target_compile_options(cuda_gpu_test PRIVATE -O0)
  target_link_libraries(cuda_gpu_test PRIVATE
    pawl_common_transport pawl_worker_device_cpu pawl_worker_models pawl_cuda GTest::gtest_main)
  add_test(NAME cublas_load COMMAND cuda_gpu_test --gtest_filter=Cublas.*)
  add_test(NAME cuda_gpu COMMAND cuda_gpu_test --gtest_filter=CudaComparison.*)
  set_tests_properties(cublas_load cuda_gpu PROPERTIES
    TIMEOUT 600 SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
endif()
