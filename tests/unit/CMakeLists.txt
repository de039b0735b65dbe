pawl_unit_test(common pawl_common)
pawl_unit_test(job pawl_common)
pawl_unit_test(optimizer pawl_ps PkgConfig::hwy)
pawl_unit_test(checkpoint pawl_checkpoint)
