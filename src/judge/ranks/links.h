#pragma once

#include <vector>

#include "judge/ranks/step.h"

namespace opdiff {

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
