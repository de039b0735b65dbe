#include "common/transport/keys.h"

#include <glog/logging.h>
#include <sodium.h>

#include "common/transport/transport.h"

namespace pawl {
namespace {

constexpr size_t kKeyBytes = 32;

unsigned char* Bytes(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string DeriveKey(std::string_view secret, std::string_view purpose) {
  std::string input = fmt::format("pawl {}\n{}", purpose, secret);
  std::string key(kKeyBytes, '\0');
  CHECK_EQ(crypto_generichash(Bytes(key), key.size(), Bytes(input), input.size(), nullptr, 0), 0);
  return key;
}

std::string PublicKey(std::string secret_key) {
  std::string key(kKeyBytes, '\0');
  CHECK_EQ(crypto_scalarmult_base(Bytes(key), Bytes(secret_key)), 0);
  return key;
}

bool SameKey(std::string_view a, std::string_view b) {
  return a.size() == kKeyBytes && b.size() == kKeyBytes &&
         sodium_memcmp(a.data(), b.data(), kKeyBytes) == 0;
}

}  // namespace

Keys Keys::Derive(std::string_view secret) {
  CHECK_GE(sodium_init(), 0);
  Keys keys;
  keys.password = DeriveKey(secret, "password");
  keys.server_secret = DeriveKey(secret, "server");
  keys.server_public = PublicKey(keys.server_secret);
  keys.client_secret = DeriveKey(secret, "client");
  keys.client_public = PublicKey(keys.client_secret);
  return keys;
}

bool Keys::IsPassword(std::string_view offered) const { return SameKey(offered, password); }

bool Keys::IsClientKey(std::string_view offered) const { return SameKey(offered, client_public); }

Incarnation NewIncarnation() {
  CHECK_GE(sodium_init(), 0);
  Incarnation incarnation = 0;
  while (incarnation == 0) randombytes_buf(&incarnation, sizeof incarnation);
  return incarnation;
}

}  // namespace pawl
