pawl_library(pawl_monitor
  FOLDERS .
  PUBLIC pawl_common
  PRIVATE ${PAWL_PROMETHEUS_PULL} ${PAWL_PROMETHEUS_CORE})
