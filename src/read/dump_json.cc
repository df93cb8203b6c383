#include "read/dump_json.h"

#include <span>
#include <vector>

#include "base/format.h"
#include "formats/text/json_members.h"
#include "read/dump_entry.h"

namespace opdiff {
namespace {

constexpr std::string_view kData = "data";

struct Parsed {
  DumpJson json;
  size_t members = 0;
  bool ends_with_data = false;
};

Parsed Parse(const ByteSource& source, Progress* progress) {
  Parsed parsed;
  DumpJson& json = parsed.json;
  json.run.origin = source.name();
  const auto read_member = [&](const JsonNode& member) {
    if (member.key == "task") json.task = member.leaf.text;
    // Every recorder writes "task" before "data".
    if (member.key == "task" && json.has_data) {
      json.run.warnings.push_back(
          Format("{}: its keys were reordered, so the order of execution may be lost and the wrong operator blamed; "
                 "use the file as it was dumped",
                 source.name()));
    }
    if (member.key == "level") json.run.saved_by_hand = member.leaf.text == "debug";
    ++parsed.members;
    parsed.ends_with_data = member.key == kData;
    json.has_data = json.has_data || parsed.ends_with_data;
  };
  EntryReader entries(json.run);
  const auto read_entry = [&](const JsonNode& entry) { entries.Add(entry.key, entry); };
  json.fault = ReadJsonMembers(source, {read_member, kData, read_entry}, progress);
  json.saw_checksum = entries.saw_checksum();
  json.saw_file = entries.saw_file();
  return parsed;
}

// Nothing if the file cannot be cut, or has a fault before its end: only a parse from its start tells where that is.
std::optional<DumpJson> ParseInPieces(const ByteSource& source, WorkerPool& pool, Progress* progress) {
  const std::vector<std::unique_ptr<ByteSource>> sources = CutJson(source, kData);
  if (sources.empty()) return std::nullopt;
  if (progress != nullptr) {
    for (const auto& piece : sources) progress->bytes_known += piece->size_bytes();
  }
  std::vector<Parsed> pieces(sources.size());
  pool.ForEachReading(pieces.size(), [&](size_t index) { pieces[index] = Parse(*sources[index], progress); });
  std::optional<JsonFault> cut_short;
  if (std::optional<JsonFault>& fault = pieces.back().json.fault; fault && fault->truncated) {
    const uint64_t at = source.size_bytes() - (sources.back()->size_bytes() - fault->offset_bytes);
    cut_short = {true, at, Format("truncated at byte {}", at)};
    fault.reset();
  }
  size_t operators = 0;
  for (const Parsed& piece : pieces) {
    if (piece.json.fault || !piece.ends_with_data || (&piece != pieces.data() && piece.members > 1))
      return std::nullopt;
    operators += piece.json.run.ops.size();
  }
  DumpJson json = std::move(pieces[0].json);
  json.fault = std::move(cut_short);
  json.run.ops.reserve(operators);
  for (Parsed& piece : std::span(pieces).subspan(1)) {
    json.run.Append(std::move(piece.json.run));
    json.saw_checksum = json.saw_checksum || piece.json.saw_checksum;
    json.saw_file = json.saw_file || piece.json.saw_file;
  }
  return json;
}

}  // namespace

DumpJson ReadDumpJson(const ByteSource& source, WorkerPool& pool, Progress* progress) {
  if (std::optional<DumpJson> json = ParseInPieces(source, pool, progress)) return std::move(*json);
  if (progress != nullptr) progress->bytes_known += source.size_bytes();
  return Parse(source, progress).json;
}

}  // namespace opdiff
