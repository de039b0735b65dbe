#ifndef PAWL_WORKER_DATA_FORMATS_MATCHED_FOLDERS_H_
#define PAWL_WORKER_DATA_FORMATS_MATCHED_FOLDERS_H_

#include "proto/job.pb.h"
#include "worker/data/source/glob.h"

namespace pawl {

// Jobs in the older formats have always left those folders out, and keep their digests.
inline MatchedFolders MatchedFoldersOf(const proto::DataSettings& data) {
  const bool read = data.follow() || data.format() == proto::DataSettings::PARQUET ||
                    data.format() == proto::DataSettings::LIBFFM;
  return read ? MatchedFolders::kRead : MatchedFolders::kLeftOut;
}

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FORMATS_MATCHED_FOLDERS_H_
