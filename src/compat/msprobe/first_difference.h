#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/measured_runs.h"
#include "compat/msprobe/communications.h"

namespace opdiff::msprobe {

struct Suspect {
  int64_t rank = 0;
  std::string name;
  std::string json;
  size_t position = 0;  // Computations since the rank's last communication.
};

// msprobe's -da across the ranks of one step. It keeps little of each rank, so that the runs can be freed.
class FirstDifference {
 public:
  // `differs` has an item for each target operator.
  void AddRank(const MeasuredRuns& runs, const std::vector<uint8_t>& differs);

  // The entries that differ before all others, by rank; none if nothing differs.
  std::vector<Suspect> Find() &&;

 private:
  // For each stretch of a rank up to and with a communication, the first entry that differs. One more stretch follows
  // the last communication.
  using Stretches = std::vector<std::optional<Suspect>>;

  std::vector<Suspect> AmongCommunications();

  std::map<int64_t, Stretches> stretches_;
  std::map<int64_t, std::vector<Communication>> communications_;
  std::vector<Suspect> before_communication_;
};

// `suspects` is not empty.
void WriteSuspects(const std::vector<Suspect>& suspects, const Path& path);

}  // namespace opdiff::msprobe
