#pragma once

#include "diagnose/settings.h"
#include "judge/benign.h"
#include "judge/walk.h"

// Each rule assesses one kind of value of the operator in hand. Unless it says otherwise, the two sides differ.
namespace opdiff {

// For a finding that no limit led to.
inline constexpr LimitCheck kNoLimit{.expected = kUnknown};

Assessment JudgeScalar(const MeasuredPair& item, bool exactly, Walk& walk);
Assessment JudgeWeight(const MeasuredPair& item, Walk& walk, const BenignCases& benign);
Assessment JudgeInput(const MeasuredPair& item, Walk& walk, const BenignCases& benign);

Assessment JudgeOutput(const MeasuredPair& item, Walk& walk, const BenignCases& benign);
Assessment JudgeSaved(const MeasuredPair& item, Walk& walk);
// This judges a value that the golden lacks.
Assessment JudgeUnpaired(const MeasuredPair& item, Walk& walk, const BenignCases& benign);
// Nothing unless the value overflows float16, and is blamed or excused for that. It may be identical, or unpaired.
std::optional<Assessment> JudgeOverflow(const MeasuredPair& item, Walk& walk);

// The rules share the functions below. A code that stands for a float may move by one, however small the error before
// it.
bool WithinRounding(const MeasuredPair& item, const LimitCheck& check, const Walk& walk);
// What the value gets if a choice that rounding tipped before it accounts for it.
std::optional<Assessment> AfterChoice(const MeasuredPair& item, const LimitCheck& check, Moved moved, Walk& walk);
// Blames what went unchecked on the way to the value: an overflow, a constant, or else the operator `culprit`.
Assessment Blame(const MeasuredPair& item, Cause cause, const LimitCheck& check, size_t culprit, Walk& walk);

}  // namespace opdiff
