#include "models/options.h"

#include "base/fail.h"

namespace opdiff {

void RefuseModelOptions(const ModelOptions& options, const Path& target) {
  if (options == ModelOptions{}) return;
  Fail("{}: is not a model, so there is nothing to run; drop the options that --help lists under \"Two models\"",
       target.native());
}

}  // namespace opdiff
