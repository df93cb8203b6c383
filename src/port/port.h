// Compares two implementations of one model, which need share no name, shape or order of tokens.
//
// graph.h makes a graph of each, tokens.h aligns their tokens, and tracks.h reads each tensor as a matrix with a row
// for each token. resolver.h pairs views of those by their contents, errors.h measures and confirms the pairs, and
// own_errors.h holds the target to the golden's formulas. views.h hands all that to the judge.

#pragma once

#include <array>
#include <optional>
#include <vector>

#include "diagnose/measurements.h"
#include "diagnose/settings.h"
#include "port/pairs.h"

namespace opdiff::port {

struct Job {
  std::optional<Quantization> quantized;
  std::optional<DType> precision;
  std::vector<std::string> ignore;  // The results of such operators need no partner.
  std::vector<GivenPair> given;
  bool insists = false;  // The user has said that these are two implementations.
};

// Why two runs are set against each other as two implementations.
enum class Ground : uint8_t {
  kOtherCode,
  kOtherBatches,  // They have the same code, so this is only done if it was given the same tokens in another layout.
};

// Each side is the steps of one process. If the two are not of one model, it gives nothing, and leaves `runs` as they
// were. Throws Error.
std::optional<MeasuredRuns> Compare(std::array<std::vector<Run>, 2>& runs, Ground ground, const Job& job,
                                    WorkerPool& pool, Progress* progress);

}  // namespace opdiff::port
