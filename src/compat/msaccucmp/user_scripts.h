#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/python.h"
#include "base/temporaries.h"
#include "compat/msaccucmp/metric_columns.h"
#include "read/ascend/view.h"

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

// The scripts SCRIPTS/format_convert/convert_<FROM>_to_<TO>.py, where -c named SCRIPTS. None if that path is empty.
std::set<Path> LayoutScripts(const Path& scripts);

// Empty if there is no script. Otherwise this starts Python: call it on the main thread. Where a change has a shape, a
// script's result is cropped to it. The converters are thread-safe. Throws Error.
ascend::CustomConverters LoadCustomConverters(const Path& scripts);

}  // namespace opdiff::msaccucmp
