#ifndef PAWL_COMMON_TRANSPORT_KEYS_H_
#define PAWL_COMMON_TRANSPORT_KEYS_H_

#include <string>
#include <string_view>

namespace pawl {

// What a connection proves itself with, all derived from the run's secret. Keys are 32 raw bytes.
struct Keys {
  static Keys Derive(std::string_view secret);

  // Compare in constant time.
  bool IsPassword(std::string_view offered) const;
  bool IsClientKey(std::string_view offered) const;

  // For connections in plain text. It does not reveal the secret or the keys.
  std::string password;
  std::string server_secret;
  std::string server_public;
  std::string client_secret;
  std::string client_public;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_KEYS_H_
