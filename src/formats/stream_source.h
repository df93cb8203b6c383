#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/bytes.h"

namespace opdiff {

// Yields a stream's bytes from its start onwards.
class StreamDecoder {
 public:
  StreamDecoder() = default;
  StreamDecoder(const StreamDecoder&) = delete;
  StreamDecoder& operator=(const StreamDecoder&) = delete;
  virtual ~StreamDecoder() = default;

  // Writes the next `count` bytes, or throws.
  virtual void Next(size_t count, std::byte* out) = 0;
};

inline constexpr size_t kStreamPieceBytes = 32 << 10;

// A stream as a source. It holds decoders only between the first read and the stream's end, and asks them for at most
// kStreamPieceBytes at a time. Reading backwards decodes again from the start; once that has cost
// several passes, the stream is decoded into a temporary file.
std::shared_ptr<const ByteSource> MakeStreamSource(std::string name, uint64_t size_bytes,
                                                   std::function<std::unique_ptr<StreamDecoder>()> start);

}  // namespace opdiff
