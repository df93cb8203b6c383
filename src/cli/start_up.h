#pragma once

namespace opdiff {

// Sets up the signals, descriptors and limits of the process, which the library must leave alone. Call it before any
// other thread starts.
void StartUp();

}  // namespace opdiff
