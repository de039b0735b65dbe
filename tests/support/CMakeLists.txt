pawl_folder(tests/support USES ps/checkpoint/shard_io ps/checkpoint/remote)
