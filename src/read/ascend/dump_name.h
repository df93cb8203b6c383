#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

std::vector<SliceMark> FindSliceMarks(std::string_view op_name);
std::string WithoutSliceMarks(std::string_view op_name);

// What orders the slices of an operator: the numbers of its marks, or without any, its thread.
std::vector<int64_t> SlicePosition(const DumpName& name);

}  // namespace opdiff::ascend
