# Apache Arrow, which only the plugins for Parquet and S3 use. If there is one, this defines the
# targets pawl_arrow and pawl_arrow_s3, and PAWL_ARROW_CARRIED lists the libraries to install beside
# the plugins.
option(PAWL_PARQUET "Build the Parquet reader and the S3 client, if Apache Arrow is found" ON)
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
  # Older versions have S3 in libarrow itself.
  file(GLOB s3_libraries "${arrow_root}/lib/libarrow_s3.so" "${arrow_root}/lib/libarrow.so")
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
  file(GLOB s3_libraries CONFIGURE_DEPENDS
    "${arrow_root}/libarrow_s3.so.*" "${arrow_root}/libarrow.so.*")
  set(PAWL_ARROW_CARRIED ${arrow_libraries} ${s3_libraries})
  list(REMOVE_DUPLICATES PAWL_ARROW_CARRIED)
endif()

if(NOT arrow_libraries)
  message(STATUS "There is no Apache Arrow, so no Parquet and no S3. See docs/install.md.")
  return()
endif()
add_library(pawl_arrow INTERFACE)
target_include_directories(pawl_arrow SYSTEM INTERFACE "${arrow_root}/include")
target_link_libraries(pawl_arrow INTERFACE ${arrow_libraries})
add_library(pawl_arrow_s3 INTERFACE)
target_include_directories(pawl_arrow_s3 SYSTEM INTERFACE "${arrow_root}/include")
target_link_libraries(pawl_arrow_s3 INTERFACE ${s3_libraries})
