find_package(GTest REQUIRED CONFIG)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(cuda)
add_subdirectory(cluster)
add_subdirectory(fuzz)
