file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  set(stem ${generated_dir}/proto/${name}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated_dir} ${schema}
    DEPENDS ${schemas})
  list(APPEND sources ${stem}.cc)
endforeach()

add_library(pawl_proto STATIC ${sources})
target_include_directories(pawl_proto SYSTEM PUBLIC ${generated_dir})
target_compile_options(pawl_proto PRIVATE -w)
target_link_libraries(pawl_proto PUBLIC protobuf::libprotobuf)
# protoc repeats its file-local names.
set_target_properties(pawl_proto PROPERTIES UNITY_BUILD OFF)
