#pragma once

#include <cstddef>
#include <cstdint>

// The numbers that the judge goes by. Own errors come with limits from those who measured them. An error is relative
// L2, and a floor is one rounding of a type.
namespace opdiff::limits {

// A limit is one of these times (the error that arrives + the floor). A product of two inputs doubles their error, and
// a cube triples it. Where code was not dumped, several operators may lie between two records.
inline constexpr double kOneOperator = 3;
inline constexpr double kSeveralOperators = 4;
// An estimate from few numbers, as of a statistic's limit or of what a mix of rows makes of an error, may be off by
// this.
inline constexpr double kEstimate = 2;
// A stored weight was rounded once.
inline constexpr double kWeightRoundings = 1.5;
// An error that has subsided may come back, as when a norm removes the large elements that hid it. It is remembered up
// to this many times its present size, until a replay shows what an operator makes of it.
inline constexpr double kResurfacing = 4;
// No error is remembered beyond this once it has subsided, so that one cancellation does not blind the rest.
inline constexpr double kLargestLevel = 0.15;
// Where edges are not known, a larger error counts for this many operators.
inline constexpr size_t kRecentOperators = 32;
// Where nothing can be replayed, rounding is believed up to so many floors.
inline constexpr double kLongestCreep = 1000;
// An error e moves a share e of the elements across a threshold, and each changes wholly, which makes sqrt(e). These
// are the factors on that where the dump shows a gate, and where one may be hidden.
inline constexpr double kSeenGate = 3;
inline constexpr double kUnseenGate = 1.5;
// The largest of many normal numbers is under this many times their typical size. So a softmax magnifies an error by
// its largest score over this, and an error that peaks higher lies in few rows.
inline constexpr double kCrest = 7;
// Rows differ in how far they magnify rounding, so the worst may be this many times the whole tensor's limit.
inline constexpr double kWorstRow = 5;
// Changes of scale that rounding makes add like noise. Their sum is a fault beyond so many deviations, if it matters.
inline constexpr double kDriftDeviations = 2.5;
inline constexpr double kLeastDrift = 0.005;
// These shares of an output's noise may look like a change of scale: in such a sum, and at one operator.
inline constexpr double kNoiseInDrift = 0.5;
inline constexpr double kNoiseInOneStep = 0.25;

// An output that is further off than this is of no use, and must be accounted for.
inline constexpr double kRuined = 0.25;
// A smaller error than this cannot be what ruined it.
inline constexpr double kNotable = 0.05;
// An operator that multiplies its inputs' error by this has too narrow a type, and a later fault does so by itself.
inline constexpr double kGrossGrowth = 10;
// What stands for the same thing in another form, or for nothing, differs by at least this.
inline constexpr double kWhollyDifferent = 0.5;
// A tensor that has nothing to do with the golden is at least this far off.
inline constexpr double kUnrelated = 0.9;
// What is zero in theory is left with this many floors of the terms that cancelled.
inline constexpr double kCancelledFloors = 32;
// Memory that nobody has written holds numbers beyond this, which no model makes.
inline constexpr double kWild = 1e15;
// Where two runs are built differently, the operators that only one has lie within the first distance. A tensor that is
// in another form is taken back to the usual one within the second.
inline constexpr size_t kNearOperators = 16;
inline constexpr size_t kRecoveryOperators = 8;
// A tensor that another rank has sent is first used within so many operators.
inline constexpr size_t kReceiveOperators = 4;
// Types with a floor above this are narrow enough to tip a choice that the dump does not show.
inline constexpr double kNarrowFloor = 1e-4;
// An error e tips a share of about this times e of the choices among near ties.
inline constexpr double kTippedShare = 30;

// A few elements may cross a threshold, or tip, however small the tensor is, unless the chance of that is below this.
inline constexpr double kFewElements = 4;
inline constexpr double kLeastChance = 1e-3;

// A step is another only if at least so many of the sampled changes show it.
inline constexpr size_t kFewestChanges = 16;
// An optimizer moves every weight by about the same distance, so one may be this many times as far off as the median.
inline constexpr double kDriftSpread = 10;
// Adam moves an element by a whole step however small its gradient, so so many may go the other way, each by at most
// this share of the largest element.
inline constexpr double kMostFlips = 8;
inline constexpr double kLongestStep = 0.25;
// The measures by which replicas are compared are floats near 1, so they tell no finer difference than this.
inline constexpr double kReplicaResolution = 5e-7;
// Without a golden, two ranks are copies of each other if this share of their weights is equal. Tensor parallelism
// leaves only the norms and some biases so.
inline constexpr double kReplicatedShare = 0.75;
// A cast between two stages of a pipeline changes a tensor's error by no more than this factor.
inline constexpr double kErrorAfterCast = 1.05;

// So many failures of one kind of operator are no coincidence, and so many wrong weights are one wrong checkpoint.
inline constexpr size_t kRecurring = 3;
inline constexpr size_t kManyWeights = 8;

// A float of up to so many characters was typed by someone. A longer one may come from the data, and carry its error.
inline constexpr size_t kLiteralCharacters = 8;

}  // namespace opdiff::limits
