#include "compat/msaccucmp/convert.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msaccucmp/commands.h"
#include "formats/ascend/atb.h"
#include "formats/ascend/overflow_record.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "formats/tensors/torch_file.h"
#include "formats/text/json_text.h"
#include "read/ascend/folder.h"
#include "read/ascend/slices.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff::msaccucmp {
namespace {

using ascend::Dump;
using ascend::DumpTensor;

// One part that fails leaves the others to be written. An empty `part` is the whole file.
template <typename Action>
void Attempt(const std::string& part, Unpacked& unpacked, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    unpacked.failures.emplace_back(error.what());
    if (!part.empty()) unpacked.failed_parts.push_back(part);
  }
}

// Widens the tensor to the dtype that msaccucmp would write.
TensorPtr Decoded(const TensorPtr& tensor) {
  const DType dtype = tensor->dtype();
  if (dtype == DType::kBFloat16 || dtype == DType::kComplex32) return Widened(tensor);
  return IsFloat(dtype) && SizeOf(dtype) == 1 ? AsFloat64(tensor) : tensor;
}

// In a name of five fields, the second becomes the last part of the operator's own name.
std::string WithShortOpName(const std::string& file_name, const std::string& op_name) {
  const std::string last = Printable(op_name.substr(op_name.rfind('/') + 1));
  if (last.empty() || std::ranges::count(file_name, '.') != 4) return file_name;
  const size_t start = file_name.find('.') + 1;
  return file_name.substr(0, start) + last + file_name.substr(file_name.find('.', start));
}

// The shape that the user asks for may cut more than padding.
TensorPtr InShape(const TensorPtr& stored, LayoutChange change, std::string_view name) {
  const Shape shape = *change.shape;
  if (change.from == Layout::kFractalZ) return ConvertLayout(stored, change, name);
  change.shape.reset();
  const TensorPtr whole = ConvertLayout(stored, change, name);
  if (CanCrop(whole->shape(), shape)) return Cropped(whole, shape);
  change.shape = shape;
  return ConvertLayout(stored, change, name);
}

// A header's logical shape has the axis order of the original model, which need not be the one that is asked for.
TensorPtr InOriginalShape(const TensorPtr& stored, const LayoutChange& change, std::string_view name) {
  try {
    return ConvertLayout(stored, change, name);
  } catch (const Error&) {
    for (const Layout origin : {Layout::kNchw, Layout::kNhwc, Layout::kHwcn, Layout::kNcdhw, Layout::kNdhwc}) {
      if (LayoutName(origin).size() != change.shape->size()) continue;
      try {
        const TensorPtr original = ConvertLayout(stored, {change.from, change.groups, origin, change.shape}, name);
        return ConvertLayout(original, {.from = origin, .to = change.to}, name);
      } catch (const Error&) {
        // The next order may fit.
      }
    }
    throw;
  }
}

// ND, or a plain layout with another rank than its name, has no axes to move.
bool HasNoAxes(const DumpTensor& tensor) {
  return IsPlain(tensor.layout) &&
         (tensor.layout == Layout::kNd || LayoutName(tensor.layout).size() != tensor.shape.size());
}

constexpr std::string_view kFailureList = "convert_failed_file_list.txt";

bool IsAtbFile(const Path& path) { return path.extension() == ".bin"; }

// A damaged dump is known by its name, and a renamed one by its content.
bool IsDump(const Path& path) {
  const std::string file_name = path.filename();
  if (const std::optional<ascend::DumpName> name = ascend::ParseDumpName(file_name)) {
    return name->kind != ascend::DumpKind::kNumpy;
  }
  return file_name.find_first_not_of("0123456789") == std::string::npos || ascend::LooksLikeDump(path);
}

std::vector<Path> FilesIn(const Path& folder, bool with_atb, Outcome& outcome) {
  std::vector<Path> files;
  std::vector<std::string> skipped;
  for (const Path& path : ListFolder(folder)) {
    if (IsFolder(path) || path.filename() == "mapping.csv") continue;
    if ((with_atb && IsAtbFile(path)) || IsDump(path)) {
      files.push_back(path);
    } else {
      skipped.push_back(Printable(path.filename().native(), 100));
    }
  }
  if (files.empty()) {
    Fail("{}: holds no dump file; give the folder that holds the files themselves, as those below it are not searched",
         folder.native());
  }
  if (!skipped.empty()) {
    outcome.warnings.push_back(Format("{}: skipped what is not a dump: {}", folder.native(), Listed(skipped, 3)));
  }
  return files;
}

std::vector<Path> ListedFiles(const std::string& list) {
  std::vector<Path> files;
  std::set<Path> names;
  for (const Path path : Split(list, ',')) {
    if (path.empty() || std::ranges::find(files, path) != files.end()) continue;
    if (!names.insert(path.filename()).second) {
      Fail(
          "{}: has the name of another file in the list, so their results would replace each other; convert them "
          "into two folders",
          path.native());
    }
    files.push_back(path);
  }
  if (files.empty()) Fail("-d names no file; give a dump, several between commas, or a folder");
  return files;
}

// A line for each dump: its path, and the parts that failed. Those of earlier commands stay.
void ListFailures(const std::vector<Unpacked>& done, const Path& folder, Outcome& outcome) {
  std::string text;
  for (const Unpacked& unpacked : done) {
    if (unpacked.failures.empty()) continue;
    text += AbsolutePath(unpacked.dump.native());
    for (const std::string& part : unpacked.failed_parts) (text += ',') += part;
    text += '\n';
  }
  if (text.empty()) return;
  const OutputFolder held(folder, [] {});  // Other commands may be adding to the list too.
  OutputFile list(folder / kFailureList);
  if (IsFile(list.path())) {
    const File earlier(list.path());
    list.Write(earlier.ReadString(0, earlier.size_bytes()));
  }
  list.Write(text);
  list.Commit();
  outcome.lines.push_back(Format("What failed is listed in {}", list.path().native()));
}

Outcome UnpackAll(const ConvertFlags& flags, bool with_atb, WorkerPool& pool, Progress* progress) {
  Outcome outcome;
  const Path given = flags.dumps;
  const std::vector<Path> files = IsFolder(given) ? FilesIn(given, with_atb, outcome)
                                  : IsFile(given) ? std::vector{given}
                                                  : ListedFiles(flags.dumps);
  const bool several = IsFolder(given) || files.size() > 1;
  if (several && (flags.shape || flags.tensor)) {
    Fail("{}: -s, -i and -o need a single dump file; give one, or leave them out", flags.dumps);
  }
  Unpacker unpacker(flags);
  std::vector<Unpacked> done(files.size());
  if (progress != nullptr) progress->runs_total = files.size();
  pool.ForEach(files.size(), [&](size_t i) {
    done[i] = with_atb && IsAtbFile(files[i]) ? unpacker.UnpackAtb(files[i]) : unpacker.Unpack(files[i]);
    if (progress != nullptr) ++progress->runs_done;
  });
  for (const Unpacked& unpacked : done) unpacked.AddTo(outcome);
  unpacker.Finish(done, outcome);
  if (several) ListFailures(done, flags.output, outcome);
  if (outcome.files.empty() && outcome.failures.empty()) {
    outcome.failures.push_back(Format("{}: nothing was converted; dump with inputs or outputs", flags.dumps));
  }
  return outcome;
}

Json UnitJson(const ascend::OverflowUnit& unit) {
  Json json = Json::Object({});
  for (const ascend::RecordField& field : unit.fields) {
    const auto number = [&](uint64_t value) { return field.is_address ? Json(Format("{:#x}", value)) : Json(value); };
    json.Add(field.name, field.values.size() == 1 ? number(field.values[0]) : Json::Each(field.values, number));
  }
  return json;
}

Json RecordJson(const ascend::OverflowRecord& record) {
  if (const auto& header = record.header) {
    const Json list = Json::Object({{"valid", header->valid},
                                    {"acc_type", record.units[0].name},
                                    {"rsv", header->reserved},
                                    {"data_len", header->size_bytes},
                                    {"data", UnitJson(record.units[0])}});
    return Json::Object({{"magic", Format("{:#x}", header->magic)}, {"version", header->version}, {"acc_list", list}});
  }
  Json units = Json::Object({});
  for (const ascend::OverflowUnit& unit : record.units) units.Add(unit.name, UnitJson(unit));
  return units;
}

}  // namespace

bool IsOverflowRecord(std::string_view file_name) { return file_name.starts_with("Opdebug."); }

void Unpacked::AddTo(Outcome& outcome) const {
  for (const UnpackedTensor& tensor : tensors) outcome.files.push_back(tensor.path);
  outcome.files.insert(outcome.files.end(), other_files.begin(), other_files.end());
  outcome.warnings.insert(outcome.warnings.end(), warnings.begin(), warnings.end());
  outcome.failures.insert(outcome.failures.end(), failures.begin(), failures.end());
}

Unpacker::Unpacker(const ConvertFlags& flags)
    : flags_(flags), layout_(ParseLayout(flags.format)), names_(flags.output) {
  if (!flags.format.empty() && !layout_) {
    Fail("-f {}: names no layout; give one such as NCHW, NHWC, HWCN, NCDHW, ND or FRACTAL_Z", Printable(flags.format));
  }
  CheckOutputFolder(flags.output);
  custom_ = LoadCustomConverters(flags.custom_scripts);
  if (!flags.custom_scripts.empty() && !custom_) {
    Fail("{}: has no script format_convert/convert_<FROM>_to_<TO>.py; give -c the folder above format_convert",
         flags.custom_scripts.native());
  }
}

Unpacked Unpacker::Unpack(const Path& path) {
  Unpacked unpacked{path};
  Attempt("", unpacked, [&] {
    Dump dump = ascend::ReadDump(path);
    unpacked.op_name = dump.op_name;
    if (IsOverflowRecord(path.filename().native())) return UnpackRecords(dump, unpacked);
    const std::optional<ascend::DumpName> name = ascend::ParseDumpName(path.filename().native());
    const auto plan = name && name->sliced ? ascend::ReadSlicePlan(dump) : std::nullopt;
    if (plan) ascend::TakeSliceShapes(*plan, static_cast<size_t>(name->thread), dump);
    UnpackTensors(dump, plan && plan->count > 1, unpacked);
    if (layout_) return;
    CopyPayloads(dump, dump.buffers, "l1buffer", unpacked);
    CopyPayloads(dump, dump.workspaces, "space", unpacked);
  });
  if (unpacked.tensors.empty() && unpacked.other_files.empty() && unpacked.failures.empty()) {
    unpacked.warnings.push_back(Format("{}: holds no tensor", path.native()));
  }
  return unpacked;
}

Unpacked Unpacker::UnpackAtb(const Path& path) {
  Unpacked unpacked{path};
  Attempt("", unpacked, [&] {
    const TensorPtr tensor = ascend::ReadAtbTensor(std::make_shared<const File>(path));
    const Path written = names_.PathOf(path.stem().native() + Suffix(*tensor, Layout::kNd));
    Write(*tensor, written);
    unpacked.tensors.push_back({written});
  });
  return unpacked;
}

void Unpacker::UnpackTensors(const Dump& dump, bool is_slice, Unpacked& unpacked) {
  std::string base = unpacked.dump.filename();
  if (flags_.type == FileType::kMsnpy) base = WithShortOpName(base, dump.op_name);
  for (const bool input : {true, false}) {
    const std::vector<DumpTensor>& tensors = input ? dump.inputs : dump.outputs;
    const std::string_view role = input ? "input" : "output";
    const std::optional<TensorChoice>& choice = flags_.tensor;
    if (choice && choice->input != input) continue;
    if (choice && choice->index >= tensors.size()) {
      Fail("{}: has {}, so there is no {} {}; they are counted from 0", dump.path, Counted(tensors.size(), role), role,
           choice->index);
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (choice && choice->index != i) continue;
      Attempt(Format("{}:{}", role, i), unpacked,
              [&] { UnpackTensor(tensors[i], Format("{}.{}.{}", base, role, i), is_slice, unpacked); });
    }
  }
}

void Unpacker::UnpackTensor(const DumpTensor& tensor, const std::string& stem, bool is_slice, Unpacked& unpacked) {
  const bool converts = layout_ && ((custom_ && custom_(tensor.layout, *layout_)) ||
                                    (tensor.layout != *layout_ && !(HasNoAxes(tensor) && IsPlain(*layout_))));
  TensorPtr values = converts ? Converted(tensor, is_slice, unpacked) : tensor.Open();
  if (!converts && flags_.shape) values = InShape(values, {Layout::kNd, 0, Layout::kNd, flags_.shape}, tensor.name);
  values = Decoded(values->shape().empty() ? Reshaped(values, {1}) : values);
  const Layout layout = converts ? *layout_ : tensor.layout;
  const Path path = names_.PathOf(stem + Suffix(*values, layout));
  Write(*values, path);
  unpacked.tensors.push_back({path, layout});
}

TensorPtr Unpacker::Converted(const DumpTensor& tensor, bool is_slice, Unpacked& unpacked) const {
  LayoutChange change{tensor.layout, tensor.groups, *layout_, flags_.shape};
  // The header's logical shape is that of all slices together.
  if (!change.shape && !is_slice && !tensor.original_shape.empty()) change.shape = tensor.original_shape;
  const TensorPtr stored = tensor.Open();
  if (const ascend::Converter custom = custom_ ? custom_(change.from, change.to) : nullptr) {
    return custom(Decoded(stored), change, tensor.name);
  }
  if (flags_.shape && !IsPlain(change.to)) {
    Fail("{}: -s gives a logical shape, which {} does not have; leave it out", tensor.name, flags_.format);
  }
  if (flags_.shape) return InShape(stored, change, tensor.name);
  if (IsPlain(change.from)) change.shape.reset();
  if (change.shape) return InOriginalShape(stored, change, tensor.name);
  TensorPtr padded = ConvertLayout(stored, change, tensor.name);
  if (!IsPlain(change.from)) {
    unpacked.warnings.push_back(
        Format("{}: its logical shape is unknown, so any padding was kept; give the shape with -s", tensor.name));
  }
  return padded;
}

void Unpacker::UnpackRecords(const Dump& dump, Unpacked& unpacked) {
  for (size_t i = 0; i < dump.outputs.size(); ++i) {
    Attempt(Format("output:{}", i), unpacked, [&] {
      const std::string json = RecordJson(ascend::ReadOverflowRecord(dump, i)).Spaced(4);
      OutputFile file(names_.PathOf(Format("{}.output.{}.json", unpacked.dump.filename().native(), i)));
      file.Write(json);
      file.Commit();
      unpacked.other_files.push_back(file.path());
    });
  }
}

void Unpacker::CopyPayloads(const Dump& dump, const std::vector<ascend::Payload>& payloads, std::string_view kind,
                            Unpacked& unpacked) {
  for (size_t i = 0; i < payloads.size(); ++i) {
    Attempt(Format("{}:{}", kind, i), unpacked, [&] {
      const auto file = std::make_shared<const File>(dump.path);
      file->Require(payloads[i].offset_bytes, payloads[i].size_bytes);
      const StridedLayout bytes{
          DType::kUInt8, {static_cast<int64_t>(payloads[i].size_bytes)}, {}, payloads[i].offset_bytes};
      const Path path = names_.PathOf(Format("{}.{}.{}.bin", unpacked.dump.filename().native(), kind, i));
      WriteRaw(*MakeStridedTensor(file, bytes), path);
      unpacked.other_files.push_back(path);
    });
  }
}

std::string Unpacker::Suffix(const Tensor& tensor, Layout layout) const {
  std::string layout_name = LayoutName(layout);
  std::ranges::replace(layout_name, ' ', '_');
  if (flags_.type == FileType::kMsnpy) return Format(".{}.npy", layout_name);
  if (flags_.type == FileType::kBin) {
    return Format(".{}.{}.{}.bin", layout_ ? JoinedAxes(tensor.shape(), "_") : std::to_string(tensor.elements()),
                  Name(tensor.dtype()), layout_name);
  }
  return (layout_ ? "." + JoinedAxes(tensor.shape(), "x") : "") + (flags_.type == FileType::kPt ? ".pt" : ".npy");
}

void Unpacker::Write(const Tensor& tensor, const Path& path) const {
  if (flags_.type == FileType::kBin) return WriteRaw(tensor, path);
  if (flags_.type == FileType::kPt) return WriteTorchFile(tensor, path);
  WriteNpy(tensor, path);
}

void Unpacker::Finish(const std::vector<Unpacked>& done, Outcome& outcome) const {
  const std::string table = "mapping.csv";
  if (!names_.shortened()) return;
  const bool is_input = std::ranges::any_of(done, [&](const Unpacked& unpacked) {
    std::error_code ignored;
    return std::filesystem::equivalent(unpacked.dump.parent_path() / table, flags_.output / table, ignored);
  });
  const std::string name = is_input ? "converted_" + table : table;
  names_.WriteTable(name);
  outcome.lines.push_back(Format("Some names were too long for a file: see {}", (flags_.output / name).native()));
}

Outcome Convert(const ConvertFlags& flags, WorkerPool& pool, Progress* progress) {
  return UnpackAll(flags, false, pool, progress);
}

Outcome Parse(const ConvertFlags& flags, WorkerPool& pool, Progress* progress) {
  return UnpackAll(flags, true, pool, progress);
}

}  // namespace opdiff::msaccucmp
