# find_package(Pawl) defines Pawl::client, which needs no other package.
include("${CMAKE_CURRENT_LIST_DIR}/PawlTargets.cmake")
