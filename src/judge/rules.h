#pragma once

#include "diagnose/settings.h"
#include "judge/excuses.h"
#include "judge/walk.h"

// Each rule assesses one kind of value of the operator in hand. Unless it says otherwise, the two sides differ.
namespace opdiff {

// For a finding that no limit led to.
inline constexpr Gauge kNoLimit{.expected = kUnknown};

Assessment JudgeScalar(const Item& item, bool exactly, Walk& walk);
Assessment JudgeWeight(const Item& item, Walk& walk, const Excuses& excuses);
Assessment JudgeInput(const Item& item, Walk& walk, const Excuses& excuses);

Assessment JudgeOutput(const Item& item, Walk& walk, const Excuses& excuses);
Assessment JudgeSaved(const Item& item, Walk& walk);
// The golden lacks it.
Assessment JudgeUnpaired(const Item& item, Walk& walk, const Excuses& excuses);
// Nothing unless the value overflows float16, and is blamed or excused for that. It may be identical, or unpaired.
std::optional<Assessment> JudgeOverflow(const Item& item, Walk& walk);

// These two go by the user's settings, and also take values that are identical.
Assessment JudgeIgnored(const Item& item, Walk& walk);
Assessment JudgeByTolerance(const Item& item, const Tolerance& tolerance, Walk& walk);

// What those share. A code that stands for a float may move by one, however small the error before it.
bool WithinRounding(const Item& item, const Gauge& gauge, const Walk& walk);
// What the value gets if a choice that rounding tipped before it accounts for it.
std::optional<Assessment> AfterChoice(const Item& item, const Gauge& gauge, Moved moved, Walk& walk);
// Blames what went unchecked on the way to the value: an overflow, a constant, or else the operator `culprit`.
Assessment Convict(const Item& item, Cause cause, const Gauge& gauge, size_t culprit, Walk& walk);

}  // namespace opdiff
