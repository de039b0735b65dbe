# The programs that the pytest suite in this folder needs beside Pawl's own.
add_executable(scripted_worker programs/scripted_worker.cc programs/toy_model.cc)
target_link_libraries(scripted_worker PRIVATE pawl_worker_client)

foreach(disk faulty_disk quick_disk)
  add_library(${disk} MODULE programs/${disk}.cc)
  target_link_libraries(${disk} PRIVATE ${CMAKE_DL_LIBS})
  # It is preloaded, so it runs before any sanitizer's runtime is ready.
  target_compile_options(${disk} PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
  target_link_options(${disk} PRIVATE -fno-sanitize=all)
  set_target_properties(${disk} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()
