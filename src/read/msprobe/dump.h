#pragma once

#include <optional>
#include <string>

#include "formats/text/json.h"
#include "read/source.h"

namespace opdiff {

// What a dump.json or debug.json holds, up to its first fault.
struct DumpJson {
  Run run;
  std::string task;
  bool has_data = false;
  bool saw_checksum = false;
  bool saw_file = false;
  std::optional<JsonFault> fault;
};

// A large file is parsed on all threads, with the same result.
DumpJson ReadDumpJson(const ByteSource& source, WorkerPool& pool, Progress* progress);

std::shared_ptr<const Reader> MsprobeReader();

// Reads the JSON file of a PyTorch or MindSpore dump, and those beside it. The whole entries before any damage are
// kept, and the damage becomes a gap. Throws Error if there are none.
Run ReadFrameworkDump(const Path& file, const ReadOptions& options, WorkerPool& pool, Progress* progress = nullptr);

}  // namespace opdiff
