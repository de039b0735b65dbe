pawl_folder(ps/checkpoint/scratch USES common/os)
pawl_folder(ps/checkpoint/store USES ps/checkpoint/scratch proto PRIVATE ${PAWL_ROCKSDB_LIBRARY})
pawl_folder(ps/checkpoint/format USES ps/checkpoint/store common/run_folder)
pawl_folder(ps/checkpoint/remote USES ps/checkpoint/format common/store)
pawl_folder(ps/checkpoint/tensors USES ps/checkpoint/format)
pawl_folder(ps/checkpoint/shard_io USES ps/checkpoint/tensors)

pawl_folder(ps/optimizer USES common/model PRIVATE PkgConfig::hwy)
pawl_highway_source(optimizer/optimizer_kernels.cc)
pawl_folder(ps/tables USES ps/checkpoint/shard_io ps/optimizer)
pawl_folder(ps/shard USES ps/tables)

pawl_folder(ps/coordinator/members USES common/run_folder)
pawl_folder(ps/coordinator/saving USES ps/checkpoint/format)
pawl_folder(ps/coordinator/rounds USES ps/coordinator/members ps/checkpoint/format ps/optimizer)
pawl_folder(ps/coordinator/audits USES ps/coordinator/rounds)
pawl_folder(ps/coordinator/replicas USES ps/coordinator/rounds ps/coordinator/saving)
pawl_folder(ps/coordinator USES ps/coordinator/audits ps/coordinator/replicas)

pawl_folder(ps/monitor USES ps/checkpoint/remote
  PRIVATE PkgConfig::isal ${PAWL_PROMETHEUS_PULL} ${PAWL_PROMETHEUS_CORE})
pawl_folder(ps/server USES ps/coordinator ps/monitor ps/shard common/program common/shell)
add_executable(ps_server server/main.cc)
target_link_libraries(ps_server PRIVATE pawl_ps_server)
