#pragma once

#include <map>
#include <set>

#include "shard/side.h"
#include "shard/sums.h"

namespace opdiff::shard {

// A form for each of two partnered cells: the target's, then the golden's.
using Forms = std::array<Form, 2>;

inline bool Either(const Forms& forms, Level level, Cut::Kind kind) {
  return forms[0].Is(level, kind) || forms[1].Is(level, kind);
}

// Chooses the forms of two partnered tensors, by trying those that their shapes and their place in the run allow.

// How much speaks for a partial sum, besides its values.
enum class Odds : uint8_t {
  kNever,
  kIfUnlike,  // If the members' tensors differ.
  kEvenIfAlike,
  kLikely,  // It was computed from slices, or it is reduced later: if they differ, it is one even where it is wrong.
};

// What the gradients of a batch are to be divided by, as its loss was a mean.
enum class Averaging : uint8_t { kNone, kOverMembers, kOverRanks };

// What is known of a pair of tensors before they are read.
struct Clues {
  std::array<Odds, 2> sum{};     // By level.
  std::array<LateBias, 2> bias;  // By side.
  bool gradient = false;
  bool of_weights = false;  // It is a weight's gradient.
  const Cut* stated = nullptr;
  bool claimed = false;  // The dump itself stated it, and cannot tell of sections or of the order of the data.
};

struct Choice {
  Forms forms;
  double error = 0;
  bool sure = false;  // The forms are right, even if the values are not.
};

// For each side, the number of sections in its slices of the data, and whether they zigzag.
using Order = std::tuple<size_t, bool, size_t, bool>;

// It learns as it goes, so pairs must come in the run's order.
class Chooser {
 public:
  // Nothing if the shapes fit no form, or not the stated one.
  std::optional<Choice> Choose(const Cell& target, const Cell& golden, const Clues& clues);

 private:
  // The slicings that fitted tensors, or gradients, of these shapes.
  std::map<std::tuple<Shape, Shape, bool>, std::vector<Forms>> proven_;
  std::set<Order> orders_;  // Those that fitted any tensor.
  // One for the whole run, or a gradient that is wrong by just that factor would pass.
  std::optional<Averaging> averaging_;
  double level_ = 0;  // The largest error so far that rounding may explain.
};

}  // namespace opdiff::shard
