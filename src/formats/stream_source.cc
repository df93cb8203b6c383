#include "formats/stream_source.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "base/limits.h"
#include "base/output_file.h"
#include "base/temporaries.h"

namespace opdiff {
namespace {

// With one decoder, threads that read at different places would keep sending each other back to the start.
constexpr size_t kMaxParked = 32;

// The bytes that may be decoded only to reach others. A transposed tensor would pass over its stream for each block.
constexpr Expansion kMaxPassedBytes = {64 << 20, 2};

// A whole stream in a temporary file.
class Spool {
 public:
  Spool(StreamDecoder& decoder, uint64_t size_bytes) : file_(Write(decoder, size_bytes, folder_.path() / "stream")) {}

  const File& file() const { return file_; }

 private:
  static Path Write(StreamDecoder& decoder, uint64_t size_bytes, const Path& path) {
    OutputFile out(path);
    std::string piece;
    for (uint64_t done = 0; done < size_bytes; done += piece.size()) {
      piece.resize(std::min<uint64_t>(kStreamPieceBytes, size_bytes - done));
      decoder.Next(piece.size(), reinterpret_cast<std::byte*>(piece.data()));
      out.Write(piece);
    }
    out.Commit();
    return path;
  }

  ScratchFolder folder_;
  File file_;
};

class StreamSource final : public ByteSource {
 public:
  StreamSource(std::string name, uint64_t size_bytes, std::function<std::unique_ptr<StreamDecoder>()> start)
      : name_(std::move(name)), size_bytes_(size_bytes), start_(std::move(start)) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  bool sequential() const override { return true; }

 private:
  struct Reader {
    std::unique_ptr<StreamDecoder> decoder;
    uint64_t position = 0;
  };

  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    if (const Spool* spool = SpoolIfWasteful()) return spool->file().Read(offset, count, out);
    Reader reader = TakeNearest(offset);
    std::vector<std::byte> discarded(std::min<uint64_t>(offset - reader.position, kStreamPieceBytes));
    while (reader.position < offset + count) {
      const bool wanted = reader.position >= offset;
      const size_t piece = std::min<uint64_t>((wanted ? offset + count : offset) - reader.position, kStreamPieceBytes);
      reader.decoder->Next(piece,
                           wanted ? static_cast<std::byte*>(out) + (reader.position - offset) : discarded.data());
      reader.position += piece;
    }
    Park(std::move(reader));
  }

  const Spool* SpoolIfWasteful() const {
    const std::lock_guard lock(mutex_);
    if (spool_ == nullptr && passed_bytes_ > kMaxPassedBytes.Of(size_bytes_)) {
      spool_ = std::make_unique<Spool>(*start_(), size_bytes_);
      parked_.clear();
    }
    return spool_.get();
  }

  Reader TakeNearest(uint64_t offset) const {
    const std::lock_guard lock(mutex_);
    const auto after = parked_.upper_bound(offset);
    passed_bytes_ += offset - (after == parked_.begin() ? 0 : std::prev(after)->first);
    if (after == parked_.begin()) return {start_()};
    auto nearest = parked_.extract(std::prev(after));
    return {std::move(nearest.mapped()), nearest.key()};
  }

  void Park(Reader reader) const {
    const std::lock_guard lock(mutex_);
    if (reader.position == size_bytes_) return parked_.clear();
    if (parked_.size() == kMaxParked) parked_.erase(std::prev(parked_.end()));
    parked_[reader.position] = std::move(reader.decoder);
  }

  std::string name_;
  uint64_t size_bytes_;
  std::function<std::unique_ptr<StreamDecoder>()> start_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, std::unique_ptr<StreamDecoder>> parked_;  // The keys are positions.
  mutable uint64_t passed_bytes_ = 0;
  mutable std::unique_ptr<const Spool> spool_;
};

}  // namespace

std::shared_ptr<const ByteSource> MakeStreamSource(std::string name, uint64_t size_bytes,
                                                   std::function<std::unique_ptr<StreamDecoder>()> start) {
  return std::make_shared<StreamSource>(std::move(name), size_bytes, std::move(start));
}

}  // namespace opdiff
