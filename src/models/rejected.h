#pragma once

#include <optional>

#include "opdiff/error.h"

namespace opdiff {

// A model could not be loaded, or run on one sample. Other models and samples may still run.
class Rejected : public Error {
 public:
  using Error::Error;
};

// For work in which any Error may be due to the sample, as a runner that fails does not say.
template <typename Work>
auto RejectingOnError(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Rejected(error.what());
  }
}

// Returns what the work throws as Rejected, if anything.
template <typename Work>
std::optional<Rejected> RejectionOf(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Rejected& rejected) {
    return rejected;
  }
}

}  // namespace opdiff
