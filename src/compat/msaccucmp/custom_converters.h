#pragma once

#include <set>

#include "base/file.h"
#include "read/ascend/view.h"

namespace opdiff::msaccucmp {

// The scripts SCRIPTS/format_convert/convert_<FROM>_to_<TO>.py, where -c named SCRIPTS. None if that path is empty.
std::set<Path> LayoutScripts(const Path& scripts);

// Empty if there is no script. Otherwise this starts Python: call it on the main thread. Where a change has a shape, a
// script's result is cropped to it. The converters are thread-safe. Throws Error.
ascend::CustomConverters LoadCustomConverters(const Path& scripts);

}  // namespace opdiff::msaccucmp
