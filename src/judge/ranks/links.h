// The ranks of one step, while their findings are weighed.

#pragma once

#include <span>
#include <vector>

#include "judge/ranks/trace.h"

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

// A way by which an error passes from ranks to others.
struct Link {
  struct End {
    uint32_t member = 0;
    uint64_t moment = 0;
    uint64_t group = 0;              // An error passes only between different groups. Mostly it is the member.
    Candidate* candidate = nullptr;  // Of a sink: the one that shows what arrives here.
    uint32_t name = kNoIndex;        // Of a sink: the communication, if it was recorded.
  };

  std::vector<End> sources;
  std::vector<End> sinks;
  bool sound = false;  // The sources passed as rounding, and are far enough off to account for the sinks.
};

// From the records of collectives, sends and receives. It also tells each finding which ranks put nothing wrong into
// its communication, and which of those that feed it were not compared. `world` is sorted.
void LinkExchanges(Step& step, const std::vector<int64_t>& world, std::vector<Link>& links);

// From tensors that several ranks hold, for communications that were not recorded.
void LinkOccurrences(Step& step, std::vector<Link>& links);

// From the weights that ranks keep alike, for a fault of an earlier step.
void LinkWeights(Step& step, std::vector<Link>& links);

// Whether a communication that was not recorded may lie in or just before the candidate's operator.
bool MayHideExchange(const Candidate& candidate);

}  // namespace opdiff
