#include "common/os/url.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace pawl {
namespace {

constexpr std::string_view kAfterScheme = "://";

}  // namespace

bool IsUrl(std::string_view text) {
  const size_t end = text.find(kAfterScheme);
  return end != text.npos && end > 1 &&
         std::ranges::all_of(text.substr(0, end), absl::ascii_isalnum);
}

Status CheckUrl(std::string_view url) {
  const std::string_view scheme = url.substr(0, url.find(kAfterScheme));
  if (scheme != "s3") {
    return Status::BadInput(fmt::format(
        "Pawl reads s3:// URLs, and no {}://; for another service that speaks S3, write s3:// and "
        "set AWS_ENDPOINT_URL",
        scheme));
  }
  const std::string_view bucket = BucketOf(url).substr(scheme.size() + kAfterScheme.size());
  if (bucket.empty() || bucket.find_first_of(":@?*[") != bucket.npos) {
    return Status::BadInput(
        "a URL is s3://BUCKET/PATH; credentials and the endpoint come from the usual AWS variables "
        "and files");
  }
  for (const std::string_view odd : {"//", "/./", "/../"}) {
    if ((std::string(url.substr(BucketOf(url).size())) + (url.ends_with('/') ? "" : "/"))
            .find(odd) != url.npos)
      return Status::BadInput(fmt::format("a URL's path must not hold {}", odd));
  }
  return {};
}

std::string_view BucketOf(std::string_view url) {
  return url.substr(0, url.find('/', url.find(kAfterScheme) + kAfterScheme.size()));
}

std::string_view WithoutRefusedUrl(std::string_view text) {
  for (size_t at = 0; (at = text.find(kAfterScheme, at)) != text.npos; at += kAfterScheme.size()) {
    size_t start = at;
    while (start > 0 && absl::ascii_isalnum(text[start - 1])) --start;
    if (!CheckUrl(BucketOf(text.substr(start))).ok())
      return text.substr(0, at + kAfterScheme.size());
  }
  return text;
}

}  // namespace pawl
