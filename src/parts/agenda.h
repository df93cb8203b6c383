#pragma once

#include "parts/roll_call.h"

namespace opdiff {

// The plan of a whole comparison, as its parts tell it.
struct Agenda {
  struct Turn {
    PartReader* part = nullptr;  // Its next unit is read.
    bool counts = true;          // Else another part has measured that run too.
  };

  std::vector<Turn> turns;  // In the order of a comparison in one process.
  std::vector<std::string> gaps;
  std::vector<std::string> warnings;
  std::vector<int64_t> all_ranks;
};

Agenda MakeAgenda(const RollCall& roll);

}  // namespace opdiff
