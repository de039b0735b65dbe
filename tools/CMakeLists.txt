add_subdirectory(ckpt)
