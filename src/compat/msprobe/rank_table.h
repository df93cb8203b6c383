#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "run/run.h"

// Reading back the tables that `compare` wrote for the ranks of a run.
namespace opdiff::msprobe {

struct RankFiles {
  int64_t rank = 0;
  std::map<int64_t, Path> parts;  // By number, from 1.
};

// The newest table of each rank in a folder, in the order of ranks. Each that is passed over adds a warning.
std::vector<RankFiles> FindRankFiles(const Path& folder, std::vector<std::string>& warnings);

struct RankTable {
  int64_t rank = 0;
  Path path;
  Detail basis = Detail::kStatistics;
  std::vector<std::string> titles;
  std::map<std::string, std::vector<std::string>, std::less<>> rows;  // By NPU Name. Each has a cell for each title.

  // Nothing if the table lacks the column.
  std::optional<size_t> Find(std::string_view title) const;
};

// Keeps the rows whose NPU Name is `wanted`, without their long stack cells. Throws Error.
RankTable ReadRankTable(const RankFiles& files, const std::function<bool(std::string_view name)>& wanted);

}  // namespace opdiff::msprobe
