set(PAWL_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO, ON or OFF")

if(PAWL_CUDA STREQUAL "AUTO")
  # check_language also rules out a toolkit that refuses this host's compiler.
  include(CheckLanguage)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND)
    set(ENV{PATH} "$ENV{PATH}:${CUDAToolkit_BIN_DIR}")
    check_language(CUDA)
  endif()
  if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER)
    set(PAWL_CUDA ON)
  else()
    set(PAWL_CUDA OFF)
  endif()
endif()

if(NOT PAWL_CUDA)
  message(STATUS "Building without the CUDA device")
  pawl_folder(cuda USES common/device EXCEPT "/(cublas|cuda_device|.*_memory|streams)\\.cc$")
  return()
endif()

find_package(CUDAToolkit 12 REQUIRED)
message(STATUS "Building the CUDA device with CUDA ${CUDAToolkit_VERSION}")
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# The driver compiles the PTX for any GPU that is not listed.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real)
endif()
enable_language(CUDA)

# An object library, so that programs in other folders link as plain C++.
add_library(pawl_cuda_kernels OBJECT kernels.cu)
set_target_properties(pawl_cuda_kernels PROPERTIES CUDA_STANDARD 17)
target_include_directories(pawl_cuda_kernels PRIVATE
  ${PROJECT_BINARY_DIR}/visible/pawl_cuda ${PROJECT_BINARY_DIR}/visible/pawl_common_device)
target_compile_options(pawl_cuda_kernels PRIVATE
  --fmad=false $<$<BOOL:${PAWL_WERROR}>:--Werror=all-warnings>)

# The static runtime looks for the driver only when it is called.
pawl_folder(cuda USES common/device PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS} EXCEPT no_toolkit)
target_sources(pawl_cuda PRIVATE $<TARGET_OBJECTS:pawl_cuda_kernels>)
# The kernels' objects make it count as CUDA, which must not inherit C++20.
set_target_properties(pawl_cuda PROPERTIES CUDA_STANDARD 17)
target_include_directories(pawl_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(pawl_cuda PRIVATE PAWL_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")

# A wheel has that runtime inside its worker.
if(SKBUILD)
  file(GLOB licences "${CUDAToolkit_BIN_DIR}/../EULA.txt"
    "${CUDAToolkit_BIN_DIR}/../dist-info/nvidia_cuda_runtime-*/licenses/*")
  if(NOT licences)
    message(WARNING "The CUDA toolkit's licence was not found, so the wheel lacks it")
  endif()
  install(FILES ${licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/cuda-runtime)
endif()
