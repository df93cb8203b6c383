#pragma once

#include "diagnose/blame/excuses.h"
#include "diagnose/blame/ledger.h"

// Each judge assesses one kind of value of the ledger's operator. Unless it says otherwise, the two sides differ.
namespace opdiff {

// Factors on the square root of the error at a threshold: where the dump shows a gate, and where one may be hidden.
inline constexpr double kSeenGate = 3;
inline constexpr double kUnseenGate = 1.5;

Assessment JudgeScalar(const Item& item, bool exactly, Ledger& ledger);
Assessment JudgeWeight(const Item& item, Ledger& ledger, const Excuses& excuses);
Assessment JudgeInput(const Item& item, Ledger& ledger, const Excuses& excuses);

Assessment JudgeOutput(const Item& item, Ledger& ledger, const Excuses& excuses);
Assessment JudgeSaved(const Item& item, Ledger& ledger);
// The golden lacks it.
Assessment JudgeUnpaired(const Item& item, Ledger& ledger, const Excuses& excuses);

// These two go by the user's settings, and also take values that are identical.
Assessment JudgeIgnored(const Item& item, Ledger& ledger);
Assessment JudgeByTolerance(const Item& item, const Tolerance& tolerance, Ledger& ledger);

}  // namespace opdiff
