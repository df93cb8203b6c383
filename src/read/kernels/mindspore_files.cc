#include "read/kernels/mindspore_files.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"
#include "formats/tensors/npy.h"
#include "read/ascend/folder.h"
#include "read/folders.h"
#include "read/side_files.h"
#include "tensor/decode.h"

namespace opdiff::kernels {
namespace {

constexpr std::string_view kTaskTitle = "Task ID";

// Returns what a file's name says. Older versions give no dtype.
std::optional<KernelTensor> ParseName(std::string_view name, std::string_view* layout = nullptr) {
  constexpr size_t kRole = 5;
  if (name.ends_with(".npy") || name.ends_with(".bin")) name.remove_suffix(4);
  const std::vector<std::string_view> fields = Split(name, '.');
  if (fields.size() < kRole + 3 || fields.size() > kRole + 4 || !ParseCount(fields[3])) return std::nullopt;
  const std::optional<int64_t> task = ParseCount(fields[2]);
  const std::optional<int64_t> time = ParseCount(fields[4]);
  const std::optional<Role> role = ParseRole(fields[kRole]);
  const std::optional<int64_t> slot = ParseCount(fields[kRole + 1]);
  if (!task || !time || !role || !slot) return std::nullopt;
  if (layout != nullptr) *layout = fields[kRole + 2];
  return KernelTensor{.op = std::string(fields[1]),
                      .type = std::string(fields[0]),
                      .role = *role,
                      .slot = *slot,
                      .dtype = fields.size() > kRole + 3 ? Lowercase(fields.back()) : "",
                      .task = *task,
                      .time = *time};
}

// A kernel's settings are dumped as inputs too. Only the type and the shape may tell, since both sides must agree.
bool LooksLikeSetting(const StridedLayout& layout) {
  constexpr int64_t kMostAxes = 8;
  if (layout.shape.empty()) return layout.dtype == DType::kBool || layout.dtype == DType::kInt64;
  return layout.dtype == DType::kInt64 && layout.shape.size() == 1 && layout.shape[0] <= kMostAxes;
}

// NumPy has no bfloat16, so such a tensor may be raw bytes, and then has no shape.
void ReadHeader(KernelTensor& tensor) try {
  constexpr uint64_t kSampleBytes = 256;
  const auto file = std::make_shared<const File>(tensor.file);
  uint64_t header_bytes = 0;
  if (tensor.file.ends_with(".npy") || file->FirstBytes(kNpyMagic.size()) == kNpyMagic) {
    if (file->FirstBytes(kNpyMagic.size()) != kNpyMagic)
      Fail("{}: is empty, or is no .npy file; copy or dump it again", tensor.file);
    const NpyHeader header = ReadNpyHeader(WholeOf(file));
    if (!header.layout || !CountElements(header.layout->shape))
      Fail("{}: holds no array of numbers; copy or dump it again", tensor.file);
    tensor.dtype = Name(header.layout->dtype);
    tensor.shape = header.layout->shape;
    header_bytes = std::min(header.size_bytes, file->size_bytes());
    if (tensor.role == Role::kInput && LooksLikeSetting(*header.layout)) {
      const TensorPtr stored = MakeTensorIn(WholeOf(file), *header.layout);
      const std::vector<long double> numbers = ReadNumbers<long double>(*stored, 0, stored->elements());
      tensor.setting.emplace(numbers.begin(), numbers.end());
    }
  } else {
    const std::optional<DType> dtype = ParseDType(tensor.dtype);
    if (!dtype) {
      Fail("{}: holds raw bytes of {}, which opdiff cannot decode; dump it after a cast to another type", tensor.file,
           tensor.dtype.empty() ? "an unknown type" : Printable(tensor.dtype, 40));
    }
    const Shape shape = {static_cast<int64_t>(file->size_bytes() / SizeOf(*dtype))};
    if (file->size_bytes() % SizeOf(*dtype) != 0 || CountElements(shape).value_or(0) == 0)
      Fail("{}: is truncated at byte {}; copy or dump it again", tensor.file, file->size_bytes());
    tensor.shape = shape;
  }
  tensor.fingerprint = Mix(file->size_bytes(),
                           file->ReadString(header_bytes, std::min(kSampleBytes, file->size_bytes() - header_bytes)));
} catch (const Error& error) {
  tensor.problem = error.what();
}

struct Columns {
  Columns(const Path& table, std::span<const std::string> row)
      : titles(table, row, {"Op Type", "Op Name", kTaskTitle, "Timestamp", "IO", "Slot", "Data Type", "Shape"}) {}

  Titles titles;
  size_t type = titles["Op Type"];
  size_t name = titles["Op Name"];
  size_t task = titles[kTaskTitle];
  size_t time = titles["Timestamp"];
  size_t role = titles["IO"];
  size_t slot = titles["Slot"];
  size_t dtype = titles["Data Type"];
  size_t shape = titles["Shape"];
  size_t checksum = titles["MD5"];
  std::array<size_t, kStatisticCount> statistics = {titles["Max Value"], titles["Min Value"], titles["Avg Value"],
                                                    titles["L2Norm Value"]};
};

std::optional<KernelTensor> ParseRow(const TableRow& row, const Columns& columns) {
  const std::optional<int64_t> task = ParseCount(row.Text(columns.task));
  // A spreadsheet program rounds a timestamp, and the order of the rows then serves.
  const std::optional<double> time = ParseReal(row.Text(columns.time));
  const std::optional<Role> role = ParseRole(row.Text(columns.role));
  const std::optional<int64_t> slot = ParseCount(row.Text(columns.slot));
  const std::string_view sizes = row.Text(columns.shape);
  std::optional<Shape> shape = sizes.starts_with('(') && sizes.ends_with(')')
                                   ? ParseSizes(sizes.substr(1, sizes.size() - 2), ',')
                                   : std::nullopt;
  if (!task || !(time >= 0 && time < 0x1p62) || !role || !slot || !shape || row.cells.size() < columns.titles.size())
    return std::nullopt;
  KernelTensor tensor{.op = ascend::FileSpelling(row.Text(columns.name)),
                      .type = std::string(row.Text(columns.type)),
                      .role = *role,
                      .slot = *slot,
                      .dtype = std::string(row.Text(columns.dtype)),
                      .shape = std::move(*shape),
                      .task = *task,
                      .time = static_cast<int64_t>(time.value_or(0)),
                      .checksum = std::string(row.Text(columns.checksum))};
  tensor.fingerprint = Mix(CountElements(tensor.shape).value_or(0), tensor.checksum);
  for (size_t i = 0; i < kStatisticCount; ++i) {
    tensor.statistics[i] = row.Text(columns.statistics[i]);
    tensor.fingerprint = Mix(tensor.fingerprint, tensor.statistics[i]);
  }
  return tensor;
}

void AddRows(const Path& table, KernelListing& listing) {
  std::optional<Columns> columns;
  std::vector<std::string> bad_rows;
  size_t cells = 0;  // Where rows end in a comma, only its lack shows that the last number was cut.
  try {
    ReadTable(table, [&](const TableRow& row) {
      if (!columns) return static_cast<void>(columns.emplace(table, row.cells));
      std::optional<KernelTensor> tensor = ParseRow(row, *columns);
      if (cells == 0) cells = row.cells.size();
      if (!tensor || row.cells.size() < cells) return bad_rows.push_back(std::to_string(row.number));
      tensor->table = table;
      if (!tensor->checksum.empty()) listing.detail = Detail::kChecksums;
      listing.tensors.push_back(std::move(*tensor));
    });
  } catch (const Error& error) {
    listing.gaps.emplace_back(error.what());
  }
  if (!columns && listing.gaps.empty()) listing.gaps.push_back(Format("{}: is empty; dump it again", table.native()));
  NoteBadRows(table, bad_rows, listing);
}

// A table beside the files is not compared, so each of its rows must have a file. `files` are those of its folder.
void NoteRowsWithoutFiles(const Path& table, std::span<const KernelTensor> files, std::vector<std::string>& gaps) {
  const auto name = [](const KernelTensor& tensor) { return tensor.op + '.' + tensor.Place(); };
  KernelListing rows;
  AddRows(table, rows);
  AddMessages(rows.gaps, gaps);
  std::unordered_map<std::string, int64_t> spare;
  for (const KernelTensor& file : files) ++spare[name(file)];
  std::vector<std::string> names;
  for (const KernelTensor& row : rows.tensors) {
    if (--spare[name(row)] < 0 && CountElements(row.shape) > 0) names.push_back(name(row));
  }
  if (names.empty()) return;
  gaps.push_back(Format("{}: lists {} without a file: {}; copy all files, or give a folder with the table alone",
                        table.native(), Counted(names.size(), "tensor"), Listed(names, 3)));
}

// Returns whether the folder has any tensor's file.
bool AddFiles(const Path& folder, std::vector<std::string>& tiled, KernelListing& listing) {
  const ascend::RealNames real_names = ascend::ReadRealNames(folder / "mapping.csv", listing.warnings);
  const size_t before = listing.tensors.size();
  std::vector<std::string> strays;
  for (const Path& file : ListFolder(folder)) {
    const std::string name = file.filename();
    const auto real = real_names.find(name);
    std::string_view layout;
    if (std::optional<KernelTensor> tensor = ParseName(real == real_names.end() ? name : real->second, &layout)) {
      tensor->file = file;
      if (layout.starts_with("FRACTAL") || layout.ends_with("C0")) tiled.push_back(tensor->op + '.' + tensor->Place());
      listing.tensors.push_back(std::move(*tensor));
    } else if (name != kTableName && name != "mapping.csv" &&
               (!FindUnreadResults(file).empty() ||
                (IsFile(file) && !NamesNoResults(file) && CouldHoldResults(file, true)))) {
      strays.push_back(Printable(name, 100));
    }
  }
  if (!strays.empty()) {
    listing.gaps.push_back(
        Format("{}: skipped {} not named as a kernel's tensors are: {}; copy the mapping.csv that was dumped with "
               "them, or move them away",
               folder.native(), Counted(strays.size(), "file"), Listed(strays, 3)));
  }
  return listing.tensors.size() > before;
}

}  // namespace

bool IsKernelTable(const Path& file) { return file.filename() == kTableName && HasTitle(file, kTaskTitle); }

bool HoldsKernels(const Path& folder) {
  return HasEntry(folder, [](std::string_view name) { return ParseName(name).has_value(); }) ||
         IsKernelTable(folder / kTableName) || HasTitle(folder / "mapping.csv", ".DefaultFormat.");
}

std::span<const Path> FoldersOf(const RunPlace& place) {
  return place.parts.empty() ? std::span(&place.path, 1) : place.parts;
}

KernelListing ListKernelDump(const RunPlace& place, WorkerPool& pool) {
  KernelListing listing{.origin = place.path};
  std::vector<std::string> tiled;
  bool has_files = false;
  for (const Path& folder : FoldersOf(place)) {
    if (folder != place.path && !IsFolder(folder)) continue;  // NoteUndumped names its kernels.
    const size_t before = listing.tensors.size();
    if (AddFiles(folder, tiled, listing)) {
      has_files = true;
      if (IsFile(folder / kTableName))
        NoteRowsWithoutFiles(folder / kTableName, std::span(listing.tensors).subspan(before), listing.gaps);
    } else if (IsFile(folder / kTableName)) {
      AddRows(folder / kTableName, listing);
    }
    if (listing.tensors.size() == before && listing.gaps.empty())
      listing.gaps.push_back(
          Format("{}: holds no kernel's tensors or statistics; copy or dump it again", folder.native()));
  }
  if (listing.tensors.empty()) throw Error(listing.gaps[0]);
  if (has_files) listing.detail = Detail::kElements;
  NoteTiled(tiled, listing);
  pool.ForEachReading(listing.tensors.size(), [&](size_t index) {
    if (!listing.tensors[index].file.empty()) ReadHeader(listing.tensors[index]);
  });
  std::ranges::stable_sort(listing.tensors, {}, &KernelTensor::time);
  return listing;
}

}  // namespace opdiff::kernels
