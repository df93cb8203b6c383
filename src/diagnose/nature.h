#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "run/run.h"

namespace opdiff {

// What blame must know about a kind of operator.
struct Nature {
  std::string type;               // As PlainType spells it.
  bool allocates = false;         // Its output is memory that nobody has written.
  bool overwrites = false;        // Its first argument is only a place for the result.
  bool random = false;            // It draws random numbers, at least in training.
  bool gate = false;              // Its gradient jumps where an input crosses a threshold.
  bool steps = false;             // Its output does.
  bool communicates = false;      // Its output depends on other ranks.
  uint32_t weight_positions = 0;  // A bit for each positional argument that is a weight or a buffer.

  bool IsWeight(const Operator& op, const Value& value) const;
  // Whether a value of this operator may hold anything.
  bool IsUnwritten(const Operator& op, const Value& value) const;
  // Whether this call of it drew random numbers, as far as its record tells.
  bool DrawsNumbers(const Operator& op) const;
  // Whether this call of it updates running statistics from its input.
  bool DrawsOnBatch(const Operator& op) const;
};

class Natures {
 public:
  const Nature& Of(const Operator& op);

 private:
  std::unordered_map<std::string_view, Nature> known_[3];  // Of calls, collectives and modules, by type.
};

// Whether the operator lies among the experts of a mixture, where the choice of experts may not be dumped.
bool AmongExperts(const Run& run, const Operator& op);

}  // namespace opdiff
