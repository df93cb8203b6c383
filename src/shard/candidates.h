#pragma once

#include "shard/side.h"

namespace opdiff::shard {

// A form for each of two partnered cells: the target's, then the golden's.
using Forms = std::array<Form, 2>;

inline bool Either(const Forms& forms, Level level, Cut::Kind kind) {
  return forms[0].Is(level, kind) || forms[1].Is(level, kind);
}

// The ways to slice two partners, or neither, so that their shapes agree. Failing any, those that need padding cut off.
std::vector<Forms> FittingShapes(const Cell& target, const Cell& golden);

// The same with the slices of one level in sections, in each way that fused tensors or folded axes usually have.
std::vector<Forms> InSections(const Cell& target, const Cell& golden, const Forms& plain);

// The same with these sections, if the shapes allow.
std::optional<Forms> WithSections(const Cell& target, const Cell& golden, Forms forms, Level level,
                                  const std::vector<int32_t>& sections);

}  // namespace opdiff::shard
