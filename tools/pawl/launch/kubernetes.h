#ifndef PAWL_TOOLS_PAWL_LAUNCH_KUBERNETES_H_
#define PAWL_TOOLS_PAWL_LAUNCH_KUBERNETES_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "tools/pawl/launch/request.h"

namespace pawl::launch {

struct Manifests {
  std::string yaml;
  std::vector<std::string> warnings;
};

// An indexed Job of shards and one of workers, with their Service, job file, secret and volume.
// In a pod, the volume takes the place of the job file's folder.
Result<Manifests> KubernetesManifests(const Request& given, std::string_view secret);

}  // namespace pawl::launch

#endif  // PAWL_TOOLS_PAWL_LAUNCH_KUBERNETES_H_
