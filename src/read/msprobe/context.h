#pragma once

#include <string>

#include "run/run.h"

namespace opdiff {

// These add to a dump's operators what the files beside it say. A damaged file costs only a warning.

// stack.json maps an entry's name to its frames, or a number to [[entry names], [frames]].
void ReadCallSites(const std::string& path, Run& run);

// construct.json maps an entry's name to its parent's, or to [parent, micro step].
void ReadParents(const std::string& path, Run& run);

// Gives each operator the parent that its `parent_name` names, if the run has that one.
void LinkParents(Run& run);

}  // namespace opdiff
