#pragma once

#include <string>
#include <vector>

#include "models/om/model.h"

namespace opdiff {

// Fills in the dynamism, the open axes and the gears from the atc command that built the model, or else from its
// graph, and frees those axes of its inputs. Throws Error.
void ReadGears(OmModel& model);

// What tells ais_bench these shapes, one for each input. Throws Error, listing the gears, if the model lacks them.
std::vector<std::string> ShapeArguments(const OmModel& model, const std::vector<Shape>& shapes);

}  // namespace opdiff
