// What Tables does for a twin.

#include "ps/tables/tables.h"

namespace pawl {

std::vector<std::shared_ptr<RecordSource>> Tables::Copy(proto::FeedPiece::Tables& header) {
  header.set_earlier_steps(earlier_steps_);
  std::vector<std::shared_ptr<RecordSource>> sources;
  for (const auto& store : stores_) {
    header.add_horizons(store->ages().horizon());
    sources.push_back(store->Copy());
  }
  return sources;
}

bool Tables::BeginRestore(const proto::FeedPiece::Tables& header) {
  if (header.horizons_size() != std::ssize(stores_) || Bytes() > 0) return false;
  earlier_steps_ = header.earlier_steps();
  for (int store = 0; store < header.horizons_size(); ++store)
    stores_[store]->Expire(header.horizons(store));
  return true;
}

bool Tables::Restore(size_t store, std::span<const float> records) {
  if (store >= stores_.size() || records.size() % stores_[store]->width() != 0) return false;
  const size_t width = stores_[store]->width();
  for (size_t at = 0; at < records.size(); at += width)
    stores_[store]->Restore(records.subspan(at, width), /*saved=*/false);
  return true;
}

void Tables::EndRestore() {
  for (const auto& store : stores_) store->EndRestore(/*saved=*/false, 0);
  if (cold_) cold_->EndLoading();
}

}  // namespace pawl
