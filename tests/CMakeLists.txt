find_package(GTest REQUIRED CONFIG)

add_subdirectory(unit)
add_subdirectory(cuda)
