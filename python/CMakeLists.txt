Python_add_library(pawl_python MODULE WITH_SOABI
  binding.cc checkpoint_binding.cc checksum.cc duty_binding.cc)
target_link_libraries(pawl_python PRIVATE
  pawl_worker_client pawl_ps_checkpoint_remote pawl_ps_checkpoint_tensors pybind11::headers)
pawl_show_files(pawl_python python)
target_compile_definitions(pawl_python PRIVATE PAWL_VERSION="${PROJECT_VERSION}")
# PyTorch brings another Protobuf under the same symbol names, so this exports its entry point alone.
target_link_options(pawl_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(pawl_python PROPERTIES
  OUTPUT_NAME _native
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pawl)

# Makes this folder of the build a value for PYTHONPATH.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pawl/*.py pawl/torch pawl/transformers)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pawl)
foreach(part ${parts})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_CURRENT_BINARY_DIR}/pawl/bin SYMBOLIC)
