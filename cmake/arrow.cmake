# Apache Arrow, which only the Parquet plugin uses. If there is one, this defines the target
# pawl_arrow, and PAWL_ARROW_CARRIED lists the libraries to install beside the plugin.
option(PAWL_PARQUET "Build the Parquet reader, if Apache Arrow is found" ON)
set(PAWL_ARROW_CARRIED "")
if(NOT PAWL_PARQUET)
  return()
endif()

# A conda environment's comes first. Debian has none, so next is that of the pyarrow wheel: the one
# that tools/install_deps.sh has unpacked, or the one that pip gives to a build.
set(arrow_libraries "")
if(from_conda AND EXISTS "$ENV{CONDA_PREFIX}/include/parquet/arrow/reader.h")
  set(arrow_root "$ENV{CONDA_PREFIX}")
  set(arrow_libraries "${arrow_root}/lib/libparquet.so" "${arrow_root}/lib/libarrow.so")
else()
  set(arrow_root "${PROJECT_SOURCE_DIR}/.deps/pyarrow")
  if(NOT EXISTS "${arrow_root}" AND Python_EXECUTABLE)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
        "import importlib.util as u; print(u.find_spec('pyarrow').submodule_search_locations[0])"
      OUTPUT_VARIABLE found_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(found_root)
      set(arrow_root "${found_root}")
    endif()
  endif()
  file(GLOB arrow_libraries CONFIGURE_DEPENDS
    "${arrow_root}/libparquet.so.*" "${arrow_root}/libarrow.so.*")
  set(PAWL_ARROW_CARRIED ${arrow_libraries})
endif()

if(NOT arrow_libraries)
  message(STATUS "There is no Apache Arrow, so Parquet cannot be read. See docs/install.md.")
  return()
endif()
add_library(pawl_arrow INTERFACE)
target_include_directories(pawl_arrow SYSTEM INTERFACE "${arrow_root}/include")
target_link_libraries(pawl_arrow INTERFACE ${arrow_libraries})
