#ifndef PAWL_PS_CHECKPOINT_STORE_ROCKS_H_
#define PAWL_PS_CHECKPOINT_STORE_ROCKS_H_

#include <rocksdb/db.h>
#include <rocksdb/options.h>
#include <rocksdb/version.h>

#include <map>
#include <memory>
#include <string>

#include "common/base/status.h"
#include "ps/checkpoint/store/database.h"

// The parts of RocksDatabases(). Only they include RocksDB's headers.
namespace pawl {

// What this version of RocksDB opens a database into. Either way the caller owns it.
#if ROCKSDB_MAJOR >= 11
using OpenedDatabase = std::unique_ptr<rocksdb::DB>;
#else
using OpenedDatabase = rocksdb::DB*;
#endif

// What writers and readers share: no compression, cache, compaction or log.
rocksdb::Options RocksOptions();

// Databases::Create and CreateDraft.
Result<std::unique_ptr<DatabaseWriter>> CreateRocksDatabase(const Path& folder, bool draft);

// Where RocksDB finds these files, by their names, in any folder. It is for reading alone.
using OpenFiles = std::map<std::string, std::shared_ptr<FileReader>, std::less<>>;
std::unique_ptr<rocksdb::Env> EnvOfFiles(OpenFiles files);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_STORE_ROCKS_H_
