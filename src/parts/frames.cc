#include "parts/frames.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "formats/zip/deflate.h"

namespace opdiff {
namespace {

constexpr std::string_view kMagic = "opdiff part\n";
constexpr uint32_t kFormat = 2;
constexpr uint64_t kStartBytes = kMagic.size() + sizeof(kFormat);
constexpr uint64_t kFrameHeaderBytes = 1 + 8 + 8;  // The kind, the packed size and the plain size.
constexpr uint64_t kTrailerBytes = 8 + 4;          // The file's size, and the CRC-32 of all before that CRC.
constexpr uint64_t kPieceBytes = 1 << 20;

template <typename Number>
std::string Little(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

}  // namespace

FrameWriter::FrameWriter(Path path, WorkerPool& pool) : file_(std::move(path)), pool_(pool) {
  Write(kMagic);
  Write(Little(kFormat));
}

void FrameWriter::Add(FrameKind kind, std::string bytes) {
  held_bytes_ += bytes.size();
  held_.emplace_back(kind, std::move(bytes));
  if (held_bytes_ > 2 * kPieceBytes * std::min<size_t>(pool_.threads(), 32)) Flush();
}

void FrameWriter::Commit() {
  Flush();
  Write(Little(size_bytes_ + kTrailerBytes));
  Write(Little(crc_));
  file_.Commit();
}

void FrameWriter::Flush() {
  pool_.ForEach(held_.size(), [&](size_t index) {
    auto& [kind, bytes] = held_[index];
    const std::string packed = Deflated(bytes);
    bytes = Format("{}{}{}{}", Little(kind), Little(uint64_t{packed.size()}), Little(uint64_t{bytes.size()}), packed);
  });
  for (const auto& [kind, frame] : held_) Write(frame);
  held_.clear();
  held_bytes_ = 0;
}

void FrameWriter::Write(std::string_view bytes) {
  file_.Write(bytes);
  size_bytes_ += bytes.size();
  crc_ = Crc32(bytes, crc_);
}

FrameReader::FrameReader(const Path& path) : file_(path) {
  CheckWhole();
  file_.Release();
  end_ = file_.size_bytes() - kTrailerBytes;
  MoveTo(kStartBytes);
}

void FrameReader::CheckWhole() {
  const uint64_t size_bytes = file_.size_bytes();
  const std::string start = file_.FirstBytes(kStartBytes);
  if (!kMagic.starts_with(std::string_view(start).substr(0, kMagic.size())))
    Fail("{}: is not a part; give the files that --part wrote, or their folder", name());
  format_ = start.size() == kStartBytes ? LoadUnaligned<uint32_t>(&start[kMagic.size()]) : kFormat;
  if (format_ > kFormat)
    Fail("{}: has format {}, and this opdiff reads up to {}; merge with the release that made it", name(), format_,
         kFormat);
  const bool has_room = size_bytes >= kStartBytes + kTrailerBytes;
  const std::string trailer = has_room ? file_.ReadString(size_bytes - kTrailerBytes, kTrailerBytes) : "";
  if (!has_room || LoadUnaligned<uint64_t>(trailer.data()) != size_bytes)
    Fail("{}: is cut short, or its end is damaged, at byte {}; copy it again, or run that part again", name(),
         Grouped(size_bytes));
  uint32_t crc = 0;
  const uint64_t checked_bytes = size_bytes - sizeof(crc);
  for (uint64_t offset = 0; offset < checked_bytes; offset += kPieceBytes)
    crc = Crc32(file_.ReadString(offset, std::min(kPieceBytes, checked_bytes - offset)), crc);
  if (crc != LoadUnaligned<uint32_t>(&trailer[8])) FailAsDamaged();
}

void FrameReader::MoveTo(uint64_t offset) {
  offset_ = offset;
  if (AtEnd()) return;
  if (end_ - offset < kFrameHeaderBytes) FailAsDamaged();
  const std::string header = file_.ReadString(offset, kFrameHeaderBytes);
  kind_ = LoadUnaligned<FrameKind>(header.data());
  packed_bytes_ = LoadUnaligned<uint64_t>(&header[1]);
  plain_bytes_ = LoadUnaligned<uint64_t>(&header[9]);
  if (packed_bytes_ > end_ - offset - kFrameHeaderBytes) FailAsDamaged();
}

std::string FrameReader::Read(FrameKind kind) {
  if (!NextIs(kind)) FailAsDamaged();
  std::optional<std::string> bytes =
      Inflated(file_.ReadString(offset_ + kFrameHeaderBytes, packed_bytes_), plain_bytes_);
  if (!bytes) FailAsDamaged();
  Skip(kind);
  return std::move(*bytes);
}

void FrameReader::Skip(FrameKind kind) {
  if (!NextIs(kind)) FailAsDamaged();
  MoveTo(offset_ + kFrameHeaderBytes + packed_bytes_);
}

void FrameReader::FailAsDamaged() const { Fail("{}: is damaged; copy it again, or run that part again", name()); }

}  // namespace opdiff
