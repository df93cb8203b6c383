#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "diagnose/diagnosis.h"
#include "diagnose/difference.h"

namespace opdiff {

// Many like names in one short text. Each is "K N REST": the first K characters of the one before, then the N of REST.
class NameList {
 public:
  explicit NameList(std::string& text) : text_(text) {}

  // Gives its index.
  uint32_t Add(std::string_view name);

  // Reads from the start, so it is for the few names that are shown. Empty if there is no such name.
  static std::string At(std::string_view text, uint32_t index);
  static void ForEach(std::string_view text, const std::function<void(uint32_t, const std::string&)>& visit);

 private:
  std::string& text_;
  std::string last_;
  uint32_t count_ = 0;
};

// A hash of the golden's tensor, whatever its shape. It is the same wherever that is recorded, on any rank.
uint64_t GoldenHash(const ValuePair& pair, const Difference& difference);
// The same for both tensors.
uint64_t TensorHash(const ValuePair& pair, const Difference& difference);

// What blame across ranks needs of one run, once that run is gone. Plain data. Every `op` counts the target's
// operators, every `pair` is an index into the Pairing's values, and every `name` is one into RankTrace::names.
// Every `hash` is a TensorHash.

// Who gets whose data.
enum class Route : uint8_t { kAmongAll, kFromRoot, kToRoot, kSend, kReceive };

// What many communications have in common.
struct Channel {
  std::string api;  // As PlainType spells it.
  Route route = Route::kAmongAll;
  std::vector<int64_t> group;  // Sorted. Empty for all ranks.
  int64_t peer = -1;           // The root, or the other end. Negative if the call names none.
};

// One collective, send or receive.
struct Exchange {
  uint32_t op = 0;
  uint32_t name = 0;
  uint32_t channel = 0;
  float sent_error = 0;            // The largest among what this rank puts in.
  State sent = State::kIdentical;  // kInherited if a fault spoiled that, and kNotCompared if nothing is known of it.
};

// Where a finding shows.
struct FindingSite {
  uint64_t hash = 0;
  uint32_t pair = 0;  // The finding's.
  uint32_t op = 0;
  bool output = false;
  bool floats = false;
  bool provisional = false;  // The value passed for now: see MayBringRounding.
};

// The first record of a tensor that a fault spoiled, or of a result that may go to another rank.
struct Occurrence {
  uint64_t hash = 0;
  uint32_t op = 0;
  float error = 0;
  bool output = false;
  bool leaves = false;              // It is a result of the rank's whole model.
  State state = State::kInherited;  // kInherited only if it was so from the first.
};

enum class ReplicaKind : uint8_t { kWeight, kGradient, kCopied, kReduced };

// A tensor that other ranks may hold too: a weight, its gradient, or what a collective gave.
struct Replica {
  uint64_t key = 0;  // Equal on the ranks whose goldens hold this same tensor in this same place.
  uint32_t op = 0;
  uint32_t pair = 0;
  uint32_t name = 0;      // Of the tensor. Its operator's is the one before.
  uint32_t checksum = 0;  // A hash of the target's, or 0.
  // Of the target, relative to the golden's size. From elements: the norm, the error and 0. From statistics: Norm, Max
  // and Min.
  float norm = 0;
  float high = 0;
  float low = 0;
  float error = 0;
  float rounding = 0;  // How far those three may move if every element is rounded another way.
  ReplicaKind kind = ReplicaKind::kWeight;
  State state = State::kIdentical;
  uint32_t module = kNoIndex;  // The name that is its Finding::module_path.
};

// A stretch of the execution order.
struct Cell {
  float error = 0;                    // The largest.
  State state = State::kNotCompared;  // The worst, but never kFaulty: only all ranks together tell that.
};

struct RankTrace {
  RunId run;
  uint32_t ops = 0;  // With 0, the run is not one of several ranks, and all below is empty.
  bool from_statistics = false;
  uint64_t program = 0;  // A hash of the operators' names.
  uint64_t data = 0;     // Of the golden's first input.
  uint64_t weights = 0;  // Of the golden's weights.
  std::string names;     // See NameList.
  std::vector<Channel> channels;
  std::vector<Exchange> exchanges;
  std::vector<FindingSite> sites;       // One for each finding.
  std::vector<Occurrence> occurrences;  // These three are bounded, however long the run is.
  std::vector<Replica> replicas;
  std::vector<Cell> cells;        // Operator i lies in cell i * cells.size() / ops.
  uint64_t weights_left_out = 0;  // There was no room for these trained ones among the replicas.
  bool alone = false;             // It has no golden, so a weight's key says only where it stands.
};

RankTrace TraceRank(const MeasuredRuns& runs, const Diagnosis& diagnosis);

// The sorted pairs whose state the other ranks may change.
std::vector<uint32_t> OpenPairs(const RankTrace& trace);

}  // namespace opdiff
