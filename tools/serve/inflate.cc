#include "tools/serve/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <memory>

namespace tessera::engine::serve {

absl::StatusOr<std::string> Inflate(std::string_view packed, uint64_t most_bytes) {
  constexpr int kEitherHeader = 32;
  constexpr size_t kStep = 64 << 10;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) return RunFailure("zlib cannot start");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, inflateEnd);
  std::string plain;
  int result = Z_OK;
  while (result == Z_OK) {
    plain.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<Bytef*>(&plain[stream.total_out]);
    stream.avail_out = kStep;
    result = inflate(&stream, Z_NO_FLUSH);
    if (stream.total_out > most_bytes)
      return DoesNotFit("the request is over %d bytes once it is decompressed", most_bytes);
  }
  if (result != Z_STREAM_END || stream.avail_in > 0) {
    return BadJob("the body cannot be decompressed: %s", stream.msg != nullptr    ? stream.msg
                                                         : result == Z_STREAM_END ? "other bytes follow it"
                                                                                  : "it is cut short");
  }
  plain.resize(stream.total_out);
  return plain;
}

}  // namespace tessera::engine::serve
