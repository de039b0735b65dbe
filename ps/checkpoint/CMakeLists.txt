pawl_library(pawl_checkpoint
  FOLDERS .
  PUBLIC pawl_common
  PRIVATE ${PAWL_ROCKSDB_LIBRARY})
