#pragma once

#include <string>
#include <vector>

#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/outputs.h"
#include "compat/msaccucmp/user_scripts.h"
#include "formats/ascend/dump.h"

namespace opdiff::msaccucmp {

struct UnpackedTensor {
  Path path;
  Layout layout = Layout::kNd;
};

// What became of one dump.
struct Unpacked {
  Path dump;
  std::string op_name;
  std::vector<UnpackedTensor> tensors;
  std::vector<Path> other_files;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
  std::vector<std::string> failed_parts;  // A part is named as "input:1". None is listed if the whole file failed.

  void AddTo(Outcome& outcome) const;
};

// Writes the tensors of dumps as the files that `convert` makes.
class Unpacker {
 public:
  // `flags` must outlive this. Throws Error for a layout without a name, or scripts that cannot be run.
  explicit Unpacker(const ConvertFlags& flags);

  // These two are thread-safe, and report bad input in their result.
  Unpacked Unpack(const Path& path);
  Unpacked UnpackAtb(const Path& path);

  // Lists the names that were too long in mapping.csv or, if that belongs to the dumps, in converted_mapping.csv.
  void Finish(const std::vector<Unpacked>& done, Outcome& outcome) const;

 private:
  void UnpackTensors(const ascend::Dump& dump, bool is_slice, Unpacked& unpacked);
  void UnpackTensor(const ascend::DumpTensor& tensor, const std::string& stem, bool is_slice, Unpacked& unpacked);
  void UnpackRecords(const ascend::Dump& dump, Unpacked& unpacked);
  void CopyPayloads(const ascend::Dump& dump, const std::vector<ascend::Payload>& payloads, std::string_view kind,
                    Unpacked& unpacked);
  TensorPtr Converted(const ascend::DumpTensor& tensor, bool is_slice, Unpacked& unpacked) const;
  std::string Suffix(const Tensor& tensor, Layout layout) const;
  void Write(const Tensor& tensor, const Path& path) const;

  const ConvertFlags& flags_;
  std::optional<Layout> layout_;
  ascend::CustomConverters custom_;
  FileNames names_;
};

// Whether the file is a record of an overflow, by its name.
bool IsOverflowRecord(std::string_view file_name);

}  // namespace opdiff::msaccucmp
