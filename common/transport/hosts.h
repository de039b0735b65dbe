#ifndef PAWL_COMMON_TRANSPORT_HOSTS_H_
#define PAWL_COMMON_TRANSPORT_HOSTS_H_

#include <cstdint>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/transport/address.h"

// Host names, and this host's own addresses.
namespace pawl {

// Whether `host` is a name, and not an IPv4 or IPv6 address.
bool IsName(const std::string& host);

// The host's IPv4 address, or failing that its IPv6 address. It waits for the resolver.
Result<std::string> Resolve(const std::string& host);

// The address by which other hosts are most likely to reach this one: the one that its name stands
// for, else one on the interface of the default route, else any. Its name would not do, since that
// is often unknown elsewhere. Loopback if it has no other.
std::string OwnAddress();

// Equal for processes with the same kernel, network namespace and host name, between which no
// network can come. 0 if that is not known.
uint64_t NetworkStackId();

// Where the host of shard 0, whose data socket is bound to `shard_host`, finds the coordinator that
// others know as `known`. A service's name or a forwarded port need not work from the inside.
Address CoordinatorFromWithin(const Address& known, const std::string& shard_host);

// Tells ZeroMQ which kind of address to look for. If it may choose, it never tries the IPv4 address
// of a name that has both.
class AddressFamilies {
 public:
  // Asks the resolver again in the background, and waits only a moment, for a name that is new.
  bool NeedsIpv6(const std::string& host);

 private:
  struct Name {
    std::optional<bool> ipv6;
    std::future<Result<std::string>> lookup;
  };

  std::map<std::string, Name> names_;
  bool latest_ipv6_ = false;  // The guess for a name that has not resolved.
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_HOSTS_H_
