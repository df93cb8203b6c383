// What ATB's dumps and MindSpore's kernel dumps have in common: a flat list of tensors, each of which names its
// operator, and has a file of its own or a row of statistics.

#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "read/source.h"

namespace opdiff::kernels {

inline constexpr std::string_view kTableName = "statistic.csv";

struct KernelTensor {
  std::string op;
  std::string type;
  Role role = Role::kInput;
  int64_t slot = 0;
  std::string dtype;  // As the dump spells it.
  Shape shape;        // It is valid.
  // These are as the table prints them, and empty where it has none.
  std::array<std::string, kStatisticCount> statistics;
  std::string file;     // Empty if the elements were not kept.
  std::string problem;  // A whole message, if the file does not even tell its type and shape.

  // Only MindSpore has these.
  int64_t task = 0;
  int64_t time = 0;
  std::string table;  // The file of its row.
  std::string checksum;
  uint64_t fingerprint = 0;  // It is equal for equal tensors, and seldom for others.
  // The numbers of an input that looks like a setting: an axis, a few of those, or a flag.
  std::optional<std::vector<int64_t>> setting;

  // "input.0".
  std::string Place() const;
};

struct KernelListing {
  std::string origin;
  Detail detail = Detail::kStatistics;
  std::vector<KernelTensor> tensors;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
};

// Opens a tensor's file, whose format goes by its content; one that has no header is read as `dtype` in `shape`.
// Throws Error unless it holds as many elements as `shape`.
TensorPtr OpenKernelTensor(const std::string& file, std::string_view dtype, const Shape& shape, bool may_be_raw);

// Makes a run with the listing's messages and no operator yet.
Run StartRun(const KernelListing& listing, bool may_be_raw);
// Makes a value of that run. The tensor must have no problem.
Value ValueOf(const KernelTensor& tensor, Run& run);

// Finds the cells of a table by the titles in its first row.
class Titles {
 public:
  // Throws Error unless the row has all of `required`.
  Titles(const Path& table, std::span<const std::string> row, std::initializer_list<std::string_view> required);

  // The index is past every cell if there is no such column.
  size_t operator[](std::string_view title) const;
  size_t size() const { return titles_.size(); }

 private:
  std::vector<std::string> titles_;
};

// Whether the table is there, and its first line has this title. Throws no Error.
bool HasTitle(const Path& table, std::string_view title);

std::optional<Role> ParseRole(std::string_view word);
// Reads sizes between separators. Returns nothing unless they are a valid shape.
std::optional<Shape> ParseSizes(std::string_view text, char separator);

// Makes one gap of the rows of a table that could not be read.
void NoteBadRows(const Path& table, const std::vector<std::string>& numbers, KernelListing& listing);
// Makes one warning of the tensors that are in a device's tiles.
void NoteTiled(const std::vector<std::string>& names, KernelListing& listing);

}  // namespace opdiff::kernels
