#include "parts/part_file.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/zip/deflate.h"
#include "parts/format_1.h"
#include "parts/saved.h"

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

constexpr size_t kRowsBytes = 256 << 10;

bool IsSound(const PartHead& head) {
  const auto unordered = [](const PartHead::Unit& a, const PartHead::Unit& b) { return a.order >= b.order; };
  return head.index < head.job.parts && head.job.parts <= kMaxParts &&
         std::ranges::adjacent_find(head.units, unordered) == head.units.end() &&
         (head.units.empty() || head.units.back().order < head.unit_count);
}

bool IsSound(const RunPage&) { return true; }
bool IsSound(const std::vector<StateCell>& cells) { return std::ranges::is_sorted(cells, {}, &StateCell::pair); }

// Blame across ranks takes these for indices.
bool IsSound(const UnitRecord& record) {
  if (!record.trace) return true;
  const RankTrace& trace = *record.trace;
  const auto at_operators = [&](const auto& items) {
    return std::ranges::all_of(items, [&](const auto& item) { return item.op < trace.ops; });
  };
  const auto is_known = [&](const Exchange& one) {
    return one.channel < trace.channels.size() && one.name != kNoIndex;
  };
  return (trace.ops == 0 || !trace.cells.empty()) && std::ranges::all_of(trace.exchanges, is_known) &&
         at_operators(trace.exchanges) && at_operators(trace.sites) && at_operators(trace.occurrences) &&
         at_operators(trace.replicas);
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

PartWriter::PartWriter(const Path& path, const PartHead& head, WorkerPool& pool) : frames_(path, pool) {
  frames_.Add(FrameKind::kHead, Encode(head));
}

void PartWriter::AddRows(const CsvRows& rows) {
  rows_ += rows.bytes();
  if (rows_.size() >= kRowsBytes) FlushRows();
}

void PartWriter::FlushRows() {
  if (!rows_.empty()) frames_.Add(FrameKind::kRows, rows_);
  rows_.clear();
}

void PartWriter::EndRows(const RunId&, std::vector<StateCell> open) {
  FlushRows();
  if (!open.empty()) frames_.Add(FrameKind::kStates, Encode(open));
}

void PartWriter::AddPage(const RunPage& page) {
  const bool kept = HasRoomFor(page.blamed);
  frames_.Add(FrameKind::kPage, kept ? Encode(page) : Encode(RunPage{page.name, page.blamed}));
  if (kept) budget_.Spend(page);
}

void PartWriter::AddRecord(const UnitRecord& record) { frames_.Add(FrameKind::kRecord, Encode(record)); }

template <typename Struct>
Struct PartReader::Read(FrameKind kind) {
  const uint64_t allowance_bytes = kMaxFrameBytes.Of(frames_.next_packed_bytes());
  std::optional<std::string> bytes = frames_.Read(kind);
  if (frames_.format() == 1) bytes = FromFormat1(kind, *bytes, allowance_bytes);
  std::optional<Struct> value = bytes ? Decode<Struct>(*bytes, allowance_bytes) : std::nullopt;
  if (!value || !IsSound(*value)) frames_.FailAsDamaged();
  return std::move(*value);
}

PartReader::PartReader(const Path& path) : frames_(path), head_(Read<PartHead>(FrameKind::kHead)) {}

UnitRecord PartReader::ReadUnit(ShareSink* sink) {
  const RunId& run = head_.units.at(units_read_++).run;
  while (sink == nullptr && frames_.NextIs(FrameKind::kRows)) frames_.Skip(FrameKind::kRows);
  uint64_t size_bytes = 0;
  std::string of_format_1;
  while (sink != nullptr && frames_.NextIs(FrameKind::kRows)) {
    CsvRows rows;
    rows.Plain(frames_.Read(FrameKind::kRows));
    sink->AddRows(rows);
    size_bytes += rows.bytes().size();
    if (frames_.format() == 1 && run.rank) of_format_1 += rows.bytes();
  }
  std::vector<StateCell> open;
  if (frames_.NextIs(FrameKind::kStates)) open = Read<std::vector<StateCell>>(FrameKind::kStates);
  const auto is_outside = [&](const StateCell& cell) {
    return cell.offset_bytes > size_bytes || cell.size_bytes > size_bytes - cell.offset_bytes;
  };
  if (sink != nullptr && std::ranges::any_of(open, is_outside)) frames_.FailAsDamaged();
  if (frames_.NextIs(FrameKind::kPage))
    sink != nullptr ? sink->AddPage(Read<RunPage>(FrameKind::kPage)) : frames_.Skip(FrameKind::kPage);
  auto record = Read<UnitRecord>(FrameKind::kRecord);
  if (frames_.AtEnd() != (units_read_ == head_.units.size())) frames_.FailAsDamaged();
  if (!of_format_1.empty()) open = StateCellsOfFormat1(of_format_1, record);
  if (sink != nullptr) sink->EndRows(run, std::move(open));
  return record;
}

}  // namespace opdiff
