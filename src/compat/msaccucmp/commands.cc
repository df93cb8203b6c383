#include "compat/msaccucmp/commands.h"

#include "base/fail.h"
#include "compat/msaccucmp/compare_files.h"
#include "compat/msaccucmp/compare_flags.h"

namespace opdiff::msaccucmp {

Outcome Compare(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  const Inputs inputs = InputsOf(flags.target, flags.golden);
  if (inputs == Inputs::kFolders) {
    for (const Path& path : {flags.target, flags.golden}) {
      if (IsFile(path))
        Fail("{}: is a file; give two folders of dumps, two .npy files or two .h5 files", path.native());
    }
    return CompareFolders(flags, pool, progress);
  }
  if (flags.graphs.Any()) Fail("{}: is a file, which needs no graph; leave that out", flags.target.native());
  return inputs == Inputs::kHdf5 ? CompareHdf5(flags, pool, progress) : CompareArrays(flags, pool, progress);
}

}  // namespace opdiff::msaccucmp
