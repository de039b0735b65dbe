# Puts the folder's own files on the target's include path, as links in a tree of their own.
function(pawl_show_files target folder)
  set(tree ${PROJECT_BINARY_DIR}/visible/${target})
  file(REMOVE_RECURSE ${tree})
  file(MAKE_DIRECTORY ${tree}/${folder})
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
    ${PROJECT_SOURCE_DIR}/${folder}/*.h ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  foreach(file ${files})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${file} ${tree}/${file} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PUBLIC ${tree})
endfunction()

# pawl_folder(FOLDER [USES folder...] [PUBLIC library...] [PRIVATE library...] [EXCEPT regex])
# Makes FOLDER's sources, but for main.cc, a static library: common/base becomes pawl_common_base.
# Its include path has only its own files and those of what it uses, directly or not, so any other
# include fails to compile. What it uses must be declared before it, so there can be no cycle.
function(pawl_folder folder)
  cmake_parse_arguments(arg "" EXCEPT "USES;PUBLIC;PRIVATE" ${ARGN})
  string(MAKE_C_IDENTIFIER pawl_${folder} target)
  file(GLOB files CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/${folder}/*.cc ${PROJECT_SOURCE_DIR}/${folder}/*.h)
  list(FILTER files EXCLUDE REGEX "/main\\.cc$")
  if(arg_EXCEPT)
    list(FILTER files EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  add_library(${target} STATIC ${files})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  pawl_show_files(${target} ${folder})
  foreach(used ${arg_USES})
    string(MAKE_C_IDENTIFIER pawl_${used} used_target)
    if(NOT TARGET ${used_target})
      message(FATAL_ERROR "${folder} uses ${used}, which is not declared before it")
    endif()
    target_link_libraries(${target} PUBLIC ${used_target})
  endforeach()
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# pawl_plugin(NAME LIBRARY source...)
# Makes lib/pawl/libpawl_NAME.so, which common/os/plugin.h loads.
function(pawl_plugin name library)
  add_library(pawl_${name} MODULE ${ARGN})
  target_include_directories(pawl_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(pawl_${name} PRIVATE ${library})
  set_target_properties(pawl_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/pawl CXX_VISIBILITY_PRESET hidden)
endfunction()

# Highway includes a file of kernels again for each instruction set.
function(pawl_highway_source file)
  set_source_files_properties(${file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# At -O2, g++ 12 leaves loops of unknown length scalar.
function(pawl_vectorize)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# pawl_unit_test(FOLDER target...)
# One GoogleTest program, FOLDER_test, of every .cc file in the folder.
function(pawl_unit_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  # Optimising test bodies doubles their build time and gains nothing.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES TIMEOUT 600)
endfunction()
