#pragma once

#include <optional>

#include "formats/pickle_bytes.h"
#include "formats/pickled_item.h"

namespace opdiff {

bool MakesArray(const PickleValue& call);
// Nothing unless `call` makes a NumPy array.
std::optional<PickledItem> RebuildArray(const PickleValue& call, PickleBytes& bytes);

// Whether `call` makes a NumPy scalar or dtype.
bool IsPlainNumpyValue(const PickleValue& call);

}  // namespace opdiff
