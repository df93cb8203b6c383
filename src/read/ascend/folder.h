#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/ascend/dump.h"

namespace opdiff::ascend {

enum class DumpKind : uint8_t {
  kDevice,          // type.name.[number.]task[.stream].timestamp[.tasktype.context.thread.device]
  kNumpy,           // name.index.timestamp.npy
  kOriginalModel,   // name.index.timestamp.pb
  kQuantizedModel,  // name.index.timestamp.quant
};

// What a file's name says.
struct DumpName {
  DumpKind kind = DumpKind::kDevice;
  std::string type;  // Only a device gives one.
  std::string name;
  int64_t index = 0;       // Of the output, in all but a device's names.
  uint64_t timestamp = 0;  // In microseconds, by the device's clock.
  int64_t task = 0;
  std::optional<int64_t> stream;
  std::optional<int64_t> context;  // This and the next two come with the long form.
  int64_t thread = 0;
  bool sliced = false;  // The task's type is FFTS+.

  // Whether the timestamp has the 16 digits of a clock that was set. Other files may have a name without them.
  bool IsDated() const;
};

std::optional<DumpName> ParseDumpName(std::string_view file_name);

// A call of an eager (aclnn) API. Its files have the type "aclnnAdd_7_L2", and those of its kernels "aclnnAdd_7_L0".
struct ApiCall {
  std::string api;
  int64_t number = 0;  // It counts the calls of all APIs in the process.
  bool of_kernel = false;
};

std::optional<ApiCall> ParseApiCall(std::string_view type);

// An operator's name as files spell it: space, '.', '/' and '\' become '_'.
std::string FileSpelling(std::string_view op_name);

// A "_lxslice<number>" in a name, which marks one slice of an operator.
struct SliceMark {
  size_t start = 0;
  size_t end = 0;
  int64_t number = 0;
};

std::string WithoutSliceMarks(std::string_view op_name);

// What orders the slices of an operator: the numbers of its marks, or without any, its thread.
std::vector<int64_t> SlicePosition(const DumpName& name);

// The names that were too long, by those that the files have in their place.
using RealNames = std::map<std::string, std::string, std::less<>>;

// Reads a mapping.csv, if it is there. The rows before a fault still count.
RealNames ReadRealNames(const Path& file, std::vector<std::string>& warnings);

// One folder of operator dumps, or of the golden tensors that go with them.

struct DumpFile {
  Path path;
  DumpName name;         // Its real name, from mapping.csv if it has a number for one.
  bool renamed = false;  // It has a number for a name.
  std::string real_name;
};

// All that the folder has under one key.
struct DumpEntry {
  std::string key;  // A device's "name", or "name.index"; see FileSpelling.
  std::string type;
  uint64_t timestamp = 0;       // Of the latest file.
  std::vector<DumpFile> files;  // The latest one, or all slices in their order.
  std::vector<DumpFile> older;  // Those that the latest one displaces, by timestamp.
  bool joined = false;          // The files are slices, or the one file should have had fellows.
};

// How the names of an operator's slices become one key.
enum class SliceKeys : uint8_t {
  kForGraph,      // Every "_lxslice<k>" is removed.
  kWithoutGraph,  // One that ends the name is removed; a file with any other is left out, with a warning.
  kOneByOne,      // Names stay as they are, so only automatic slices, which share a name, are joined.
};

struct DumpFolder {
  std::string origin;  // For messages.
  DumpKind kind = DumpKind::kDevice;
  std::vector<DumpEntry> entries;  // By timestamp, then by key.
  std::vector<std::string> warnings;
  std::vector<std::string> losses;  // These tell of dumps that were left out.
  std::map<std::string, size_t, std::less<>> positions;

  // Null if there is none.
  const DumpEntry* Find(std::string_view key) const;
};

// A subgraph that was cut out for slicing puts its own name before its operators'. An entry's key lacks that.
std::string WithoutSubgraph(std::string name);

// Of the dumps, reads only the names, and mapping.csv. Throws Error if the folder has no dump, or dumps of two kinds.
// Warnings call the folder `label`, if that is given.
DumpFolder IndexDumpFolder(const Path& folder, SliceKeys keys, const std::string& label = "");

// The files whose names are those of dumps, in natural order.
std::vector<DumpFile> ListDumpFiles(const Path& folder);

// A folder some levels down that holds dumps or a model's outputs, to suggest in a message. Throws no Error.
std::optional<Path> FindDumpsBelow(const Path& folder);

// The commonest kind among the files that are named as dumps. A kind counts only if one of its files has a dated name,
// or a dump's content. Throws no Error.
std::optional<DumpKind> RecogniseDumpFolder(const Path& folder);

// Reads the entry's headers; thread-safe. An .npy file gives one output, in ND. Slices are joined lazily: an output
// that lacks one has a `problem`, and the inputs are the first slice's. Throws Error if a lone file's header is
// unusable. `older_slices` gets the count of the files that are left out for being of an earlier execution.
Dump ReadEntry(const DumpEntry& entry, size_t* older_slices = nullptr);

}  // namespace opdiff::ascend
