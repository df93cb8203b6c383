#include "formats/stream_source.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace opdiff {
namespace {

class StreamSource final : public ByteSource {
 public:
  StreamSource(std::string name, uint64_t size_bytes, std::function<std::unique_ptr<StreamDecoder>()> start)
      : name_(std::move(name)), size_bytes_(size_bytes), start_(std::move(start)) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  bool sequential() const override { return true; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    const std::lock_guard lock(mutex_);
    // Taken out of the member, so that a decoder that throws is not used again.
    std::unique_ptr<StreamDecoder> decoder = std::move(decoder_);
    if (!decoder || offset < position_) {
      decoder = start_();
      position_ = 0;
    }
    std::vector<std::byte> discarded(std::min<uint64_t>(offset - position_, kStreamPieceBytes));
    while (position_ < offset + count) {
      const bool wanted = position_ >= offset;
      const size_t piece = std::min<uint64_t>((wanted ? offset + count : offset) - position_, kStreamPieceBytes);
      decoder->Next(piece, wanted ? static_cast<std::byte*>(out) + (position_ - offset) : discarded.data());
      position_ += piece;
    }
    if (position_ < size_bytes_) decoder_ = std::move(decoder);
  }

  std::string name_;
  uint64_t size_bytes_;
  std::function<std::unique_ptr<StreamDecoder>()> start_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<StreamDecoder> decoder_;
  mutable uint64_t position_ = 0;
};

}  // namespace

std::shared_ptr<const ByteSource> MakeStreamSource(std::string name, uint64_t size_bytes,
                                                   std::function<std::unique_ptr<StreamDecoder>()> start) {
  return std::make_shared<StreamSource>(std::move(name), size_bytes, std::move(start));
}

}  // namespace opdiff
