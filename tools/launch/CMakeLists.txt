pawl_library(pawl_launch_command FOLDERS . PUBLIC pawl_program PRIVATE PkgConfig::sodium)
