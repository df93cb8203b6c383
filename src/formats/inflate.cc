#include "formats/inflate.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "base/format.h"
#include "formats/stream_source.h"
#include "formats/zlib_stream.h"

namespace opdiff {
namespace {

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
