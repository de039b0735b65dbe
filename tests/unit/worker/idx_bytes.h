#ifndef PAWL_TESTS_UNIT_WORKER_IDX_BYTES_H_
#define PAWL_TESTS_UNIT_WORKER_IDX_BYTES_H_

#include <zlib.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace pawl {

using Bytes = std::vector<uint8_t>;

inline Bytes operator+(Bytes a, const Bytes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

inline Bytes IdxBytes(uint8_t type, const std::vector<uint32_t>& shape, const Bytes& values) {
  Bytes header = {0, 0, type, static_cast<uint8_t>(shape.size())};
  for (const uint32_t extent : shape) {
    for (const int shift : {24, 16, 8, 0}) header.push_back(extent >> shift);
  }
  return header + values;
}

inline Bytes Gzip(Bytes plain) {
  z_stream zlib = {};
  deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  Bytes packed(deflateBound(&zlib, plain.size()));
  zlib.next_in = plain.data();
  zlib.avail_in = plain.size();
  zlib.next_out = packed.data();
  zlib.avail_out = packed.size();
  if (deflate(&zlib, Z_FINISH) != Z_STREAM_END) throw std::runtime_error("deflate failed");
  packed.resize(zlib.total_out);
  deflateEnd(&zlib);
  return packed;
}

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_WORKER_IDX_BYTES_H_
