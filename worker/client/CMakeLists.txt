pawl_library(pawl_client FOLDERS . PUBLIC pawl_common)
target_include_directories(pawl_client PUBLIC include)
