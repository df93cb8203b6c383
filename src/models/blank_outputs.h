#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Finds the golden's outputs that are empty or hold no finite number on any sample. Any target would match those.
class BlankOutputs {
 public:
  void Add(const std::string& name, const Tensor& golden);
  // Each returns the messages with its own, if there is one. It is a gap if all outputs are blank, and otherwise a
  // warning, since some are empty by design, as an unused cache is.
  std::vector<std::string> WithGap(std::vector<std::string> gaps, const std::string& golden) const;
  std::vector<std::string> WithWarning(std::vector<std::string> warnings, const std::string& golden) const;

 private:
  void Report(bool all, const std::string& golden, std::vector<std::string>& messages) const;

  std::map<std::string, bool> filled_;
};

}  // namespace opdiff
