#pragma once

#include "diagnose/diagnosis.h"

// Modules pair by their place, so a pair may be of two classes.
namespace opdiff {

// Whether they are modules whose classes are not two names for one thing, as Linear and RowParallelLinear are.
bool OfOtherClasses(const OpPair& op);

// "the module's class is GELU, against SiLU in the golden".
std::string ClassesText(const OpPair& op);

// Says so in each finding at such a module, or at a call in it.
void NoteOtherClasses(const MeasuredRuns& runs, Diagnosis& diagnosis);

}  // namespace opdiff
