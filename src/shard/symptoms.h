#pragma once

// What a finding's `shards` may say. Each has advice of its own.
namespace opdiff::shard {

inline constexpr const char* kUnreduced =
    "each rank holds only its own term of the sum, and no all-reduce adds them up before they are used";
inline constexpr const char* kReducedTwice =
    "this all-reduce repeats an earlier one, so it adds up copies of a whole sum";
inline constexpr const char* kReducedCopies =
    "every rank already held the same tensor, so this all-reduce adds up copies of it";
inline constexpr const char* kWrongSum = "the result of this all-reduce is not the sum of what the ranks put in";
inline constexpr const char* kBiasOnEach = "adds the whole bias to its partial sum";
inline constexpr const char* kStrayWeight =
    "the data-parallel ranks hold different values of this weight, and should hold the same";

}  // namespace opdiff::shard
