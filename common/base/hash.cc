#include "common/base/hash.h"

#include <absl/strings/escaping.h>
#include <glog/logging.h>
#include <xxhash.h>

namespace pawl {
namespace {

std::string CanonicalHash(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  return {reinterpret_cast<const char*>(canonical.digest), kHashBytes};
}

}  // namespace

std::string Hash(std::string_view bytes) {
  return CanonicalHash(XXH3_128bits(bytes.data(), bytes.size()));
}

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  CHECK(XXH3_128bits_reset(state_.get()) == XXH_OK) << "out of memory";
}

void Hasher::Add(std::string_view bytes) {
  if (!bytes.empty()) XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
}

std::string Hasher::Finish() const { return CanonicalHash(XXH3_128bits_digest(state_.get())); }

HashSum HashSum::Of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

std::string ToHex(std::string_view bytes) {
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

}  // namespace pawl
