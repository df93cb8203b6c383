#include "compat/msaccucmp/outputs.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"

namespace opdiff::msaccucmp {
namespace {

constexpr size_t kFlushBytes = 1 << 20;
constexpr std::string_view kReasonTitle = "CompareFailReason";

// RFC 1321. It only makes names here, and is too little to link a library for.
std::array<uint8_t, 16> Md5(std::string text) {
  constexpr int kShifts[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
  const uint64_t bits = text.size() * 8;
  text += '\x80';
  text.append((120 - text.size() % 64) % 64, '\0');
  text.append(reinterpret_cast<const char*>(&bits), sizeof(bits));
  std::array<uint32_t, 4> state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
  for (size_t block = 0; block < text.size(); block += 64) {
    std::array<uint32_t, 4> words = state;
    for (uint32_t i = 0; i < 64; ++i) {
      const auto [a, b, c, d] = words;
      const uint32_t mixed[] = {(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)};
      const uint32_t taken[] = {i, 5 * i + 1, 3 * i + 5, 7 * i};
      const auto sine = static_cast<uint32_t>(std::ldexp(std::abs(std::sin(i + 1)), 32));
      const uint32_t sum = a + mixed[i / 16] + sine + LoadUnaligned<uint32_t>(&text[block + taken[i / 16] % 16 * 4]);
      words = {d, b + std::rotl(sum, kShifts[i / 16][i % 4]), b, c};
    }
    for (size_t i = 0; i < state.size(); ++i) state[i] += words[i];
  }
  return std::bit_cast<std::array<uint8_t, 16>>(state);
}

std::string Uuid3(const std::string& name) {
  constexpr std::string_view kDnsNamespace("\x6b\xa7\xb8\x10\x9d\xad\x11\xd1\x80\xb4\x00\xc0\x4f\xd4\x30\xc8", 16);
  std::array<uint8_t, 16> bytes = Md5(std::string(kDnsNamespace) + name);
  bytes[6] = (bytes[6] & 0x0f) | 0x30;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  std::string hex;
  for (const uint8_t byte : bytes) hex += Format("{:02x}", byte);
  return hex;
}

}  // namespace

ResultCsv::ResultCsv(Path path, const std::vector<std::string>& titles)
    : file_(std::move(path)),
      summary_{.path = file_.path(), .measured = !titles.empty() && titles.back() == kReasonTitle} {
  Write(titles);
}

void ResultCsv::Add(const std::vector<std::string>& cells) {
  ++summary_.rows;
  Write(cells);
}

void ResultCsv::Add(std::vector<std::string> cells, const MetricCells& metrics) {
  cells.insert(cells.end(), metrics.cells.begin(), metrics.cells.end());
  cells.push_back(metrics.reason);
  summary_.compared += metrics.compared ? 1 : 0;
  summary_.low += IsLowCosine(metrics.cosine) ? 1 : 0;
  Add(cells);
}

void ResultCsv::Write(const std::vector<std::string>& cells) {
  for (size_t i = 0; i < cells.size(); ++i) (pending_ += i > 0 ? "," : "") += CsvRows::Encode(cells[i]);
  pending_ += "\r\n";
  if (pending_.size() < kFlushBytes) return;
  file_.Write(pending_);
  pending_.clear();
}

TableSummary ResultCsv::Commit() {
  file_.Write(pending_);
  file_.Commit();
  return summary_;
}

std::vector<std::string> TitlesWithMetrics(std::vector<std::string> first, const MetricColumns& columns) {
  for (std::string& title : columns.Titles()) first.push_back(std::move(title));
  first.emplace_back(kReasonTitle);
  return first;
}

Path FileNames::PathOf(const std::string& text) {
  const std::string name = AsFileName(text);
  constexpr size_t kTooLongBytes = 255;
  if (name.size() < kTooLongBytes) return folder_ / name;
  const std::string short_name = Uuid3(name) + Path(name).extension().native();
  const std::lock_guard lock(mutex_);
  real_names_[short_name] = name;
  return folder_ / short_name;
}

void FileNames::WriteTable(const std::string& table_name) const {
  if (real_names_.empty()) return;
  const OutputFolder held(folder_, [] {});  // Other commands may be adding to the table too.
  std::map<std::string, std::string> names = real_names_;
  const Path path = folder_ / table_name;
  if (IsFile(path)) ReadTable(path, [&](const TableRow& row) { names.emplace(row.Text(0), row.Text(1)); });
  CsvRows rows;
  for (const auto& [short_name, name] : names) {
    rows.Text(short_name);
    rows.Text(name);
    rows.EndRow();
  }
  CsvFile file(path);
  file.Write(rows);
  file.Commit();
}

}  // namespace opdiff::msaccucmp
