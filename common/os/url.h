#ifndef PAWL_COMMON_OS_URL_H_
#define PAWL_COMMON_OS_URL_H_

#include <string>
#include <string_view>

#include "common/base/status.h"

namespace pawl {

// Whether it starts with a scheme and "://". A Path keeps such text as it is, but loses the second
// slash if it is taken apart or made normal.
bool IsUrl(std::string_view text);

// kBadInput unless it is s3://BUCKET, with or without a path. No message quotes more than the
// scheme, since the rest may hold credentials.
Status CheckUrl(std::string_view url);

// "s3://BUCKET" of a URL.
std::string_view BucketOf(std::string_view url);

// The text up to and with the scheme of a URL in it that CheckUrl refuses, or else all of it.
std::string_view WithoutRefusedUrl(std::string_view text);

}  // namespace pawl

#endif  // PAWL_COMMON_OS_URL_H_
