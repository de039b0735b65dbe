#ifndef PAWL_COMMON_TRANSPORT_ADDRESS_H_
#define PAWL_COMMON_TRANSPORT_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "proto/job.pb.h"

namespace pawl {

struct Address {
  // "HOST:PORT" or "[V6]:PORT", with or without "tcp://".
  static Result<Address> Parse(std::string_view text);

  // "tcp://HOST:PORT"
  std::string ToString() const;
  bool IsLoopback() const;
  bool IsWildcard() const;

  std::string host;
  uint16_t port = 0;
};

// A socket that is bound and listening, and the address that it got.
struct Listener {
  static Result<Listener> Bind(const Address& address);
  // Takes over a bound TCP socket from the parent process.
  static Result<Listener> Inherit(int fd);

  Descriptor socket;
  Address address;
};

// Whether a connection to an address of this kind uses CURVE.
bool ShouldEncrypt(const proto::ClusterSettings& cluster, bool loopback);

std::string HostName();

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_ADDRESS_H_
