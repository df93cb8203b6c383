#pragma once

namespace opdiff {

// Makes Ctrl-C, a hang-up and SIGTERM end our children and remove our temporary folders, which can hold gigabytes,
// before they end us. Call it before any other thread starts.
void CleanUpWhenInterrupted();

}  // namespace opdiff
