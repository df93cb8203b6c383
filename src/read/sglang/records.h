// Makes a run from what SGLang saved of one step on one rank. Its hooks save a module's inputs before the call and its
// outputs after it, so the order tells how the calls nest: in(a) in(a.b) out(a.b) out(a) are two modules, with a.b in
// a.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "read/source.h"
#include "run/claims.h"

namespace opdiff::sglang {

struct Record {
  enum class Kind : uint8_t {
    kInput,
    kOutput,
    kWeight,
    kGiven,  // It describes the batch, as the token ids do. The model's hook saves it under its bare name.
    kSaved,
    kGradient,
  };

  Kind kind = Kind::kSaved;
  std::string path;  // The module's, for the first three kinds. The model's own is empty.
  std::string slot;
  std::string name;  // What it is called where it belongs to no module.
  std::string file;
  NamedTensor value;
  std::optional<Cut> cut;
};

// Whether the module at `path` lies in the one at `outer`.
bool LiesIn(std::string_view path, std::string_view outer);

// Fills `run`, which may have gaps already. It reads each tensor once, since edges, shards and ports are found by
// statistics, and SGLang saves none. Throws Error if there is no record.
void AddRecords(std::vector<Record> records, RankClaims claims, Run& run, WorkerPool& pool, Progress* progress);

// Returns the values in one of the files, which is closed again. What cannot be read of them goes to `gaps`.
std::vector<NamedTensor> ReadValues(const Path& file, std::vector<std::string>& gaps);

}  // namespace opdiff::sglang
