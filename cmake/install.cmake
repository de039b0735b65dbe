# What `cmake --install` puts in a prefix, and what pip puts in a wheel.
set(programs pawl ps_server worker)
set(installed ${programs} pawl_shared)
if(PAWL_PYTHON)
  list(APPEND installed pawl_python)
endif()
# Libraries outside the loader's default folders, such as conda's, are found where they were.
set_target_properties(${installed} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# The programs look for the plugins in ../lib/pawl, whatever the system calls its libraries' folder.
function(pawl_install_plugins folder)
  if(NOT TARGET pawl_parquet)
    return()
  elseif(PAWL_ARROW_CARRIED)
    set_target_properties(pawl_parquet pawl_s3 PROPERTIES INSTALL_RPATH $ORIGIN)
    install(FILES ${PAWL_ARROW_CARRIED} DESTINATION ${folder})
  else()
    set_target_properties(pawl_parquet pawl_s3 PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  install(TARGETS pawl_parquet pawl_s3 DESTINATION ${folder})
endfunction()

if(SKBUILD)
  pawl_install_plugins(pawl/lib/pawl)
  install(TARGETS ${programs} DESTINATION pawl/bin)
  install(TARGETS pawl_python DESTINATION pawl)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Pawl)

install(TARGETS ${programs})
pawl_install_plugins(lib/pawl)
install(TARGETS pawl_shared EXPORT Pawl INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY common/include/ worker/client/include/ TYPE INCLUDE)
install(EXPORT Pawl NAMESPACE Pawl:: FILE PawlTargets.cmake DESTINATION ${package_folder})
# A program for an earlier release still compiles. The soname makes it link again.
write_basic_package_version_file(PawlConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/PawlConfig.cmake ${PROJECT_BINARY_DIR}/PawlConfigVersion.cmake
  DESTINATION ${package_folder})
