#pragma once

#include <map>
#include <optional>
#include <vector>

#include "judge/walk.h"

namespace opdiff {

// The ways in which a value of the operator in hand can be far from the golden in a healthy run.
class BenignCases {
 public:
  explicit BenignCases(const Walk& walk);

  // An excuse that leaves the rest of the run under the usual rules.
  std::optional<Assessment> Find(const MeasuredPair& item, const LimitCheck& check) const;
  // Whether rounding can have tipped the choices that this tensor holds, or that gave it its rows.
  bool CloseCall(const MeasuredPair& item) const;
  // Whether the outputs of the enclosing module are sound.
  bool EnclosureAgrees() const { return HealthOfEnclosure() == Health::kSound; }
  // Whether the operator has taken over the work of others that follow it on one side, as a convolution does of a
  // folded batch norm. Its result differs, but the next one after those agrees, and so does a module's around them.
  bool Rearranged() const;
  // The largest error among the next tensors that were compared.
  double ErrorAfter() const;

 private:
  // kMostlySound is for a tensor whose typical row agrees, after a choice has tipped.
  enum class Health : uint8_t { kUnseen, kUnsound, kMostlySound, kSound };

  // What holds for all values of the operator in hand, which may be thousands.
  struct Memo {
    size_t op = SIZE_MAX;
    std::optional<double> scale;
    std::map<std::pair<size_t, Role>, Health> health;
  };
  Memo& memo() const;
  // The largest root mean square among the operator's tensors.
  double Scale() const;

  bool ZeroInTheory(const MeasuredPair& item) const;
  bool OtherForm(const MeasuredPair& item) const;
  bool Absorbed(const MeasuredPair& item) const;
  bool Unused(const MeasuredPair& item) const;

  // Of the tensors of one role of this or a later operator, by today's limit.
  Health HealthOf(size_t op, Role role) const;
  Health HealthOfEnclosure() const;
  bool BuiltDifferently() const;
  bool Recovers() const;

  const Walk& walk_;
  const MeasuredRuns& runs_;
  std::vector<bool> golden_paired_;

  mutable Memo memo_;
};

}  // namespace opdiff
