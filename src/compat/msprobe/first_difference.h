#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/measured_runs.h"
#include "formats/text/json_text.h"
#include "judge/ranks/communication.h"

namespace opdiff::msprobe {

// How -da tells which calls on different ranks are one communication.

enum class Direction : int8_t { kReceives = -1, kNeither = 0, kSends = 1 };

struct Communication {
  std::string api;
  Direction direction = Direction::kNeither;
  std::vector<int64_t> peers;  // Sorted. Empty if the call names none.
  size_t layer = 0;            // Its number on its rank, until it takes that of a lower rank's.
  size_t group = 0;            // Linked ones share it. 0 until linked.
};

struct Suspect {
  int64_t rank = 0;
  std::string name;
  Json json;
  size_t position = 0;  // Computations since the rank's last communication.
};

// The search of msprobe's -da and overflow_check, across the ranks of one step. It keeps little of each rank, so that
// the runs can be freed.
class FirstDifference {
 public:
  // `differs` has an item for each operator, and `describe` gives a suspect's JSON.
  void AddRank(const Run& run, int64_t rank, const std::vector<uint8_t>& differs,
               const std::function<Json(const Operator&)>& describe);

  // The entries that differ before all others, by rank; none if nothing differs.
  std::vector<Suspect> Find() &&;

 private:
  // A stretch of a rank ends with a communication, and keeps its first entry that differs. One more stretch follows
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
