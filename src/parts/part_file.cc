#include "parts/part_file.h"

#include <algorithm>

#include "base/limits.h"
#include "parts/format_1.h"
#include "parts/saved.h"

namespace opdiff {
namespace {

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
