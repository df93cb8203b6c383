#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <string>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/convert.h"
#include "compat/timestamp.h"
#include "formats/ascend/overflow_record.h"
#include "formats/tensors/tensor_file.h"
#include "read/ascend/folder.h"
#include "tensor/blocks.h"
#include "tensor/tensor.h"

namespace opdiff::msaccucmp {
namespace {

using ascend::DumpFile;
using ascend::OverflowUnit;

// The nearest float16, or float32, to a finite number.
double Rounded(double value, DType dtype) {
  const int least_exponent = dtype == DType::kFloat16 ? -13 : -125;
  int exponent = 0;
  std::frexp(value, &exponent);
  const int unit = std::max(exponent, least_exponent) - Info(dtype).precision_bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

// NumPy prints a scalar with the fewest digits that tell it from its neighbours in that dtype.
std::string NumberText(long double number, DType dtype) {
  if (dtype == DType::kBool) return number != 0 ? "True" : "False";
  if (IsExact(dtype)) return Format("{:.0f}", number);
  auto value = static_cast<double>(number);
  if (std::isfinite(value) && dtype != DType::kFloat64) {
    const double exact = Rounded(value, dtype);
    int digits = 0;
    do {
      value = std::strtod(Format("{:.{}e}", exact, digits++).c_str(), nullptr);
    } while (Rounded(value, dtype) != exact);
  }
  std::string text;
  AppendFloat(text, value);
  return text;
}

// "[Max: 700.0] [Min: 0.0] [Mean: 350.0]", with numbers as NumPy prints them. Of a complex tensor, the real parts
// count.
std::string StatisticsText(const Tensor& tensor) {
  if (tensor.elements() == 0) return "[Max: nan] [Min: nan] [Mean: nan]";
  long double most = -INFINITY;
  long double least = INFINITY;
  long double sum = 0;
  ForEachBlock<long double>(tensor, [&](uint64_t, const std::vector<long double>& numbers) {
    for (size_t i = 0; i < numbers.size(); i += IsComplex(tensor.dtype()) ? 2 : 1) {
      if (numbers[i] > most || std::isnan(numbers[i])) most = numbers[i];
      if (numbers[i] < least || std::isnan(numbers[i])) least = numbers[i];
      sum += numbers[i];
    }
  });
  const DType dtype = Info(tensor.dtype()).part;
  return Format("[Max: {}] [Min: {}] [Mean: {}]", NumberText(most, dtype), NumberText(least, dtype),
                NumberText(sum / tensor.elements(), IsExact(dtype) ? DType::kFloat64 : dtype));
}

std::string TensorLines(const UnpackedTensor& unpacked) {
  const TensorPtr tensor = ReadTensorFile(unpacked.path).tensors[0].tensor;
  return Format(" {}\n -[Format: {}] [Shape: ({}{})] [Dtype: {}] {}\n", unpacked.path.filename().native(),
                LayoutName(unpacked.layout), JoinedAxes(tensor->shape(), ", "), tensor->shape().size() == 1 ? "," : "",
                Name(tensor->dtype()), StatisticsText(*tensor));
}

std::string StatusLine(const OverflowUnit& unit) {
  std::string status;
  for (const uint64_t value : unit.status().values) status += Format("{}{}", status.empty() ? "" : ", ", value);
  return Format(" [{}][TaskId:{}][StreamId:{}][Status:{}]\n", unit.name, unit.Get("task_id"), unit.Get("stream_id"),
                unit.status().values.size() == 1 ? status : "[" + status + "]");
}

bool RanOn(const ascend::DumpName& name, const OverflowUnit& unit) {
  const auto same = [&](std::string_view field, std::optional<int64_t> named) {
    return !named || unit.Get(field) == static_cast<uint64_t>(*named);
  };
  const auto unset = [&](std::string_view field) { return unit.Get(field) == 0 || unit.Get(field) == 0xffff; };
  return same("task_id", name.task) && same("stream_id", name.stream) &&
         (unset("context_id") || same("context_id", name.context)) &&
         (unset("thread_id") || !name.context || same("thread_id", name.thread));
}

// A device's dumps at any depth. Links to folders are not followed.
void FindDumps(const Path& folder, std::vector<DumpFile>& files) {
  for (DumpFile& file : ascend::ListDumpFiles(folder)) {
    if (file.name.kind == ascend::DumpKind::kDevice) files.push_back(std::move(file));
  }
  for (const Path& entry : ListFolder(folder)) {
    std::error_code error;
    if (std::filesystem::is_directory(std::filesystem::symlink_status(entry, error))) FindDumps(entry, files);
  }
}

class Analysis {
 public:
  explicit Analysis(const OverflowFlags& flags)
      : flags_(flags), convert_{.output = flags.output}, unpacker_(convert_) {}

  Outcome Run() {
    if (!IsFolder(flags_.dumps)) Fail("{}: is not a folder; give -d the folder of a dump", flags_.dumps.native());
    FindDumps(flags_.dumps, files_);
    std::ranges::stable_sort(files_, {}, [](const DumpFile& file) { return file.name.timestamp; });
    std::string text;
    size_t count = 0;
    for (const DumpFile& file : files_) {
      if (!IsOverflowRecord(file.real_name) || ++count > flags_.top) continue;
      text += Format("{:=>49}[{}]{:=>50}\n{}", "", count, "", Block(file));
    }
    if (count == 0) {
      Fail(
          "{}: holds no file Opdebug.Node_OpDebug.*; either nothing overflowed, or overflow detection was off when "
          "this was dumped",
          flags_.dumps.native());
    }
    Finish(text, count);
    return std::move(outcome_);
  }

 private:
  std::string Block(const DumpFile& record) {
    std::string statuses;
    const DumpFile* culprit = nullptr;
    for (const OverflowUnit& unit : OverflowedUnits(record)) {
      statuses += StatusLine(unit);
      if (culprit == nullptr) culprit = FindCulprit(record, unit);
    }
    statuses += Format(" [timestamp:{}]\n", record.name.timestamp);
    if (culprit == nullptr) {
      outcome_.warnings.push_back(Format("{}: its folder has no dump of a task that overflowed", record.path.native()));
      return statuses;
    }
    const Unpacked& unpacked = done_.emplace_back(unpacker_.Unpack(culprit->path));
    const std::string& op_name = unpacked.op_name.empty() ? culprit->name.name : unpacked.op_name;
    std::string text = Format("[{}] {}\n{}", culprit->name.type, Printable(op_name), statuses);
    for (const UnpackedTensor& tensor : unpacked.tensors) text += TensorLines(tensor);
    return text;
  }

  std::vector<OverflowUnit> OverflowedUnits(const DumpFile& record) {
    std::vector<OverflowUnit> units;
    if (!done_.emplace_back(unpacker_.Unpack(record.path)).failures.empty()) return units;
    const ascend::Dump dump = ascend::ReadDump(record.path);
    for (size_t i = 0; i < dump.outputs.size(); ++i) {
      for (OverflowUnit& unit : ascend::ReadOverflowRecord(dump, i).units) {
        if (unit.overflowed()) units.push_back(std::move(unit));
      }
    }
    return units;
  }

  const DumpFile* FindCulprit(const DumpFile& record, const OverflowUnit& unit) const {
    const auto found = std::ranges::find_if(files_, [&](const DumpFile& file) {
      return RanOn(file.name, unit) && !IsOverflowRecord(file.real_name) &&
             file.path.parent_path() == record.path.parent_path();
    });
    return found == files_.end() ? nullptr : &*found;
  }

  void Finish(const std::string& text, size_t records) {
    const ReservedTimestamp time(flags_.output, std::time(nullptr));
    OutputFile summary(flags_.output / Format("overflow_summary_{}.txt", time.text()));
    summary.Write(text);
    summary.Commit();
    for (const Unpacked& unpacked : done_) unpacked.AddTo(outcome_);
    outcome_.files = {summary.path()};
    unpacker_.Finish(done_, outcome_);
    for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
      outcome_.lines.push_back(text.substr(start, end - start));
    }
    if (records > flags_.top)
      outcome_.lines.push_back(Format("Not shown: {}.", Counted(records - flags_.top, "later record")));
  }

  const OverflowFlags& flags_;
  ConvertFlags convert_;
  Unpacker unpacker_;
  std::vector<DumpFile> files_;
  std::vector<Unpacked> done_;
  Outcome outcome_;
};

}  // namespace

Outcome AnalyzeOverflow(const OverflowFlags& flags, WorkerPool&, Progress*) { return Analysis(flags).Run(); }

}  // namespace opdiff::msaccucmp
