#pragma once

#include <span>
#include <vector>

#include "judge/ranks/trace.h"

// The ranks of one step, while their findings are weighed.
namespace opdiff {

// A time on one rank: an operator's inputs come before its outputs.
inline uint64_t Moment(uint32_t op, bool output) { return 2 * uint64_t{op} + (output ? 1 : 0); }

// A finding, and what becomes of it.
struct Candidate {
  enum class Status : uint8_t { kOpen, kStands, kInherits, kRounding };

  Finding* finding = nullptr;
  FindingSite site;
  bool proven = false;  // Nothing that another rank did can account for it.
  Status status = Status::kOpen;

  uint64_t moment() const { return Moment(site.op, site.output); }
  // Whether anything that went wrong before it on its rank accounts for it.
  bool LacksOwnEvidence() const {
    const Cause cause = finding->cause;
    return !proven && (cause == Cause::kUndumpedCode || cause == Cause::kInputData || cause == Cause::kShape);
  }
};

struct RankState {
  const RankTrace* trace = nullptr;
  std::vector<Candidate> candidates;
  Finding* carried = nullptr;  // The fault that reached this rank in an earlier step.

  int64_t rank() const { return *trace->run.rank; }
};

// In the order of their ranks.
using Step = std::vector<RankState>;

}  // namespace opdiff
