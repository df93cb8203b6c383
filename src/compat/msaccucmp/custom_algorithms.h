#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/python.h"
#include "base/scratch_folder.h"
#include "compat/msaccucmp/metric_cell.h"

namespace opdiff::msaccucmp {

// Users' scripts, in one Python process.
class CustomAlgorithms {
 public:
  // Loads those that have a script. Throws Error if Python or a script cannot be started.
  explicit CustomAlgorithms(const std::vector<Algorithm>& algorithms);

  // A cell for each script, in their order. One that fails gives its reason. Thread-safe.
  std::vector<Cell> Run(const MeasuredPair& pair);

 private:
  ScratchFolder scratch_;
  PythonHelper helper_;
  std::vector<std::string> names_;
  std::mutex mutex_;
};

}  // namespace opdiff::msaccucmp
