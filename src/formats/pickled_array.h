#pragma once

#include <optional>

#include "formats/pickle_bytes.h"
#include "formats/pickled_item.h"

namespace opdiff {

bool MakesArray(const PickleValue& call);
// Nothing unless `call` makes a NumPy array.
std::optional<PickledItem> RebuildArray(const PickleValue& call, PickleBytes& bytes);

// The list of the items of an array of objects, as np.save makes of a dict. Null for anything else.
const PickleValue* ObjectsOfArray(const PickleValue& call);

bool MakesNumpyScalar(const PickleValue& call);
// As a tensor without axes. `call` must make one.
PickledItem RebuildScalar(const PickleValue& call, PickleBytes& bytes);

}  // namespace opdiff
