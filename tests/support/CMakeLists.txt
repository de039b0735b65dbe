pawl_library(pawl_test_support FOLDERS . PUBLIC pawl_checkpoint)
