#include "opdiff/version.h"

namespace opdiff {

std::string_view Version() { return OPDIFF_VERSION; }

}  // namespace opdiff
