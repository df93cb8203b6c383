#pragma once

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

}  // namespace opdiff
