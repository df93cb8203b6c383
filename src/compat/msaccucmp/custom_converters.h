#pragma once

#include <functional>
#include <string_view>

#include "base/file.h"
#include "tensor/layout.h"

namespace opdiff::msaccucmp {

// Stands in for ConvertLayout. Where the change has a shape, the script's result is cropped to it. Thread-safe.
using CustomConverter =
    std::function<TensorPtr(const TensorPtr& stored, const LayoutChange& change, std::string_view name)>;
// The user's converter between two layouts; empty if there is none.
using ConverterFinder = std::function<CustomConverter(Layout from, Layout to)>;

// The scripts SCRIPTS/format_convert/convert_<FROM>_to_<TO>.py, where -c named SCRIPTS. The result is empty if that
// path is, or has no such script. Otherwise this starts Python: call it on the main thread. Throws Error.
ConverterFinder LoadCustomConverters(const Path& scripts);

}  // namespace opdiff::msaccucmp
