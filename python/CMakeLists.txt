set(sources binding.cc checkpoint_binding.cc checksum.cc duty_binding.cc)
function(pawl_extension target)
  target_link_libraries(${target} PRIVATE
    pawl_worker_client pawl_ps_checkpoint_remote pawl_ps_checkpoint_tensors pybind11::headers)
  pawl_show_files(${target} python)
  target_compile_definitions(${target} PRIVATE PAWL_VERSION="${PROJECT_VERSION}")
  # PyTorch brings another Protobuf under the same symbol names, so this exports its entry point alone.
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _native
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pawl)
endfunction()

Python_add_library(pawl_python MODULE WITH_SOABI ${sources})
pawl_extension(pawl_python)

# For tools/bundle.sh, which puts these headers there.
set(headers_312 ${PROJECT_SOURCE_DIR}/.deps/python3.12)
if(EXISTS ${headers_312}/Python.h)
  add_library(pawl_python_312 MODULE EXCLUDE_FROM_ALL ${sources})
  pawl_extension(pawl_python_312)
  target_include_directories(pawl_python_312 SYSTEM PRIVATE ${headers_312})
  set_target_properties(pawl_python_312 PROPERTIES
    PREFIX "" SUFFIX ".cpython-312-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so"
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/312)
endif()

# Makes this folder of the build a value for PYTHONPATH.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pawl/*.py pawl/torch pawl/transformers)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pawl)
foreach(part ${parts})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_CURRENT_BINARY_DIR}/pawl/bin SYMBOLIC)
