add_subdirectory(checkpoint)

pawl_library(pawl_ps
  FOLDERS coordinator shard
  PUBLIC pawl_checkpoint
  PRIVATE PkgConfig::hwy)
