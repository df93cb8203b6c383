#include "formats/zip/deflate.h"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <vector>

#include "base/allowance.h"
#include "base/format.h"
#include "base/huge_pages.h"
#include "formats/stream_source.h"

namespace opdiff {
namespace {

template <typename Coder>
auto Owned(Coder* coder, void (*free)(Coder*)) {
  if (coder == nullptr) throw std::bad_alloc();
  return std::unique_ptr<Coder, void (*)(Coder*)>(coder, free);
}

auto NewDecompressor() { return Owned(libdeflate_alloc_decompressor(), libdeflate_free_decompressor); }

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

// libdeflate is twice as fast as zlib, but cannot stream. So a member is inflated whole while the process can spare the
// memory, and streamed otherwise. A damaged one is streamed too, so that its message does not depend on which it was.
class InflatedSource final : public ByteSource {
 public:
  InflatedSource(std::string name, const ByteRange& deflated, uint64_t size_bytes, uint32_t crc)
      : stream_(MakeStreamSource(std::move(name), size_bytes,
                                 [=] { return std::make_unique<Inflater>(deflated, size_bytes, crc); })),
        deflated_(deflated),
        crc_(crc) {}

  const std::string& name() const override { return stream_->name(); }
  uint64_t size_bytes() const override { return stream_->size_bytes(); }
  bool sequential() const override { return true; }

 private:
  struct Whole {
    Allowance::Share memory;
    std::unique_ptr<char[]> bytes;
  };

  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    const std::shared_ptr<const Whole> whole = WholeFor(offset + count);
    if (whole == nullptr) return stream_->Read(offset, count, out);
    std::memcpy(out, whole->bytes.get() + offset, count);
  }

  std::shared_ptr<const Whole> WholeFor(uint64_t end) const {
    const std::lock_guard lock(mutex_);
    // A header alone is not worth it.
    if (whole_ == nullptr && end > kStreamPieceBytes && !is_damaged_) whole_ = Inflate();
    // Most tensors are read once. One that is read again stays, since a finding's tests and pictures take several
    // passes.
    const bool ends_first_pass = end == size_bytes() && !std::exchange(was_read_, true);
    return ends_first_pass ? std::exchange(whole_, nullptr) : whole_;
  }

  std::shared_ptr<const Whole> Inflate() const {
    static Allowance memory(uint64_t{256} << 20);
    Allowance::Share share = memory.Take(size_bytes());
    const Allowance::Share for_input = memory.Take(deflated_.size_bytes);
    if (share == nullptr || for_input == nullptr) return nullptr;
    const std::string input = deflated_.source->ReadString(deflated_.offset_bytes, deflated_.size_bytes);
    auto bytes = std::make_unique_for_overwrite<char[]>(size_bytes());
    PreferHugePages(bytes.get(), size_bytes());
    is_damaged_ = libdeflate_deflate_decompress(NewDecompressor().get(), input.data(), input.size(), bytes.get(),
                                                size_bytes(), nullptr) != LIBDEFLATE_SUCCESS ||
                  (crc_ != 0 && Crc32({bytes.get(), size_bytes()}) != crc_);
    return is_damaged_ ? nullptr : std::make_shared<Whole>(Whole{std::move(share), std::move(bytes)});
  }

  std::shared_ptr<const ByteSource> stream_;
  ByteRange deflated_;
  uint32_t crc_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Whole> whole_;
  mutable bool was_read_ = false;
  mutable bool is_damaged_ = false;
};

}  // namespace

std::string Deflated(std::string_view bytes) {
  const auto compressor = Owned(libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  std::string packed(libdeflate_zlib_compress_bound(compressor.get(), bytes.size()), '\0');
  packed.resize(libdeflate_zlib_compress(compressor.get(), bytes.data(), bytes.size(), packed.data(), packed.size()));
  packed.shrink_to_fit();
  return packed;
}

std::optional<std::string> Inflated(std::string_view packed, uint64_t size_bytes) {
  if (size_bytes / kMaxDeflateRatio > packed.size()) return std::nullopt;
  std::string bytes(size_bytes, '\0');
  size_t used = 0;
  const libdeflate_result result = libdeflate_zlib_decompress_ex(NewDecompressor().get(), packed.data(), packed.size(),
                                                                 bytes.data(), bytes.size(), &used, nullptr);
  if (result != LIBDEFLATE_SUCCESS || used != packed.size()) return std::nullopt;
  return bytes;
}

uint32_t Crc32(std::string_view bytes, uint32_t crc) {
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

std::shared_ptr<const ByteSource> MakeInflatedSource(std::string name, const ByteRange& deflated, uint64_t size_bytes,
                                                     uint32_t crc) {
  if (size_bytes / kMaxDeflateRatio > deflated.size_bytes) {
    FailDamaged(*deflated.source, Format("the {} compressed bytes from byte {} claim to hold {}", deflated.size_bytes,
                                         deflated.offset_bytes, size_bytes));
  }
  return std::make_shared<InflatedSource>(std::move(name), deflated, size_bytes, crc);
}

}  // namespace opdiff
