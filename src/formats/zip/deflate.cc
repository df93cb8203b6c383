#include "formats/zip/deflate.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "base/format.h"
#include "formats/stream_source.h"

namespace opdiff {
namespace {

const Bytef* BytesOf(std::string_view text) { return reinterpret_cast<const Bytef*>(text.data()); }

class Inflater final : public StreamDecoder {
 public:
  Inflater(ByteRange deflated, uint64_t size_bytes, uint32_t crc)
      : deflated_(std::move(deflated)),
        input_(std::min<uint64_t>(deflated_.size_bytes, kStreamPieceBytes)),
        left_bytes_(size_bytes),
        expected_crc_(crc) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

  void Next(size_t count, std::byte* out) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out);
    stream_.avail_out = static_cast<uInt>(count);
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) Refill();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && (status != Z_STREAM_END || stream_.avail_out > 0)) Reject("is invalid or ends early");
    }
    crc_ = Crc32({reinterpret_cast<const char*>(out), count}, crc_);
    left_bytes_ -= count;
    if (left_bytes_ == 0 && expected_crc_ != 0 && crc_ != expected_crc_) Reject("fails its checksum");
  }

 private:
  void Refill() {
    const size_t count = std::min<uint64_t>(input_.size(), deflated_.size_bytes - taken_bytes_);
    deflated_.source->Read(deflated_.offset_bytes + taken_bytes_, count, input_.data());
    taken_bytes_ += count;
    stream_.next_in = input_.data();
    stream_.avail_in = static_cast<uInt>(count);
  }

  [[noreturn]] void Reject(std::string_view what) const {
    FailDamaged(*deflated_.source, Format("the compressed data from byte {} {}", deflated_.offset_bytes, what));
  }

  ByteRange deflated_;
  std::vector<Bytef> input_;
  z_stream stream_{};
  uint64_t taken_bytes_ = 0;
  uint64_t left_bytes_;
  uint32_t crc_ = 0;
  uint32_t expected_crc_;
};

}  // namespace

std::string Deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  // With room for the worst case, only memory can run out.
  if (compress2(reinterpret_cast<Bytef*>(packed.data()), &size, BytesOf(bytes), bytes.size(), Z_BEST_SPEED) != Z_OK)
    throw std::bad_alloc();
  packed.resize(size);
  packed.shrink_to_fit();
  return packed;
}

std::optional<std::string> Inflated(std::string_view packed, uint64_t size_bytes) {
  if (size_bytes / kMaxDeflateRatio > packed.size()) return std::nullopt;
  std::string bytes(size_bytes, '\0');
  uLongf size = size_bytes;
  uLong used = packed.size();
  const int status = uncompress2(reinterpret_cast<Bytef*>(bytes.data()), &size, BytesOf(packed), &used);
  if (status != Z_OK || size != size_bytes || used != packed.size()) return std::nullopt;
  return bytes;
}

uint32_t Crc32(std::string_view bytes, uint32_t crc) {
  return bytes.empty() ? crc : static_cast<uint32_t>(crc32_z(crc, BytesOf(bytes), bytes.size()));
}

std::shared_ptr<const ByteSource> MakeInflatedSource(std::string name, const ByteRange& deflated, uint64_t size_bytes,
                                                     uint32_t crc) {
  if (size_bytes / kMaxDeflateRatio > deflated.size_bytes) {
    FailDamaged(*deflated.source, Format("the {} compressed bytes from byte {} claim to hold {}", deflated.size_bytes,
                                         deflated.offset_bytes, size_bytes));
  }
  return MakeStreamSource(std::move(name), size_bytes,
                          [=] { return std::make_unique<Inflater>(deflated, size_bytes, crc); });
}

}  // namespace opdiff
