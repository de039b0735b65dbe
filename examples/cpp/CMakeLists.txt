cmake_minimum_required(VERSION 3.22)
project(CurveFit LANGUAGES CXX)

if(NOT TARGET Pawl::client)  # Pawl's own build has it already.
  find_package(Pawl 0.1 REQUIRED)
endif()

add_executable(curve_fit curve_fit.cc)
target_link_libraries(curve_fit PRIVATE Pawl::client)
