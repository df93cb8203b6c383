#include "read/recording/stored_tensors.h"

#include "base/fail.h"
#include "base/text.h"
#include "formats/tensors/safetensors.h"
#include "read/recording/recording.h"

namespace opdiff {
namespace {

// The index, its folder or neither may be a link, and the other files may lie at either end of that.
Path FindStored(const Path& index, std::optional<int64_t> step, std::string_view file) {
  std::error_code ignored;
  const Path given = std::filesystem::absolute(index, ignored).lexically_normal().parent_path();
  const auto in_step = [&](const Path& own) {
    // From ROOT/step3/rank1 to ROOT/step0/rank1.
    return (step ? own.parent_path().parent_path() / Format("step{}", *step) / own.filename() : own) / file;
  };
  // Where it can, a message spells the file as the user did, and so the same way from every step.
  const Path spelt = index.parent_path();
  const bool shows_step =
      spelt.filename().native().starts_with("rank") && spelt.parent_path().filename().native().starts_with("step");
  Path first = in_step(!step || shows_step ? spelt : given);
  for (const Path& path : {first, in_step(std::filesystem::canonical(given, ignored)),
                           in_step(std::filesystem::canonical(index, ignored).parent_path())}) {
    if (IsFile(path)) return path;
  }
  return first;
}

}  // namespace

bool StoredTensors::Add(uint32_t value_id, std::optional<int64_t> step, std::string_view file, std::string_view key) {
  if (!IsRecordedTensorFile(file) || step.value_or(0) < 0) return false;
  const auto [found, is_new] = files_.try_emplace({step, std::string(file)});
  if (is_new) {
    found->second.path = FindStored(index_, step, file);
    found->second.step = step;
  }
  places_.resize(std::max<size_t>(places_.size(), size_t{value_id} + 1));
  places_[value_id] = {&found->second, key};
  return true;
}

std::vector<std::string> StoredTensors::Gaps() const {
  std::map<std::optional<int64_t>, std::vector<std::string>> missing;
  for (const auto& [name, file] : files_) {
    if (!IsFile(file.path)) missing[file.step].push_back(name.second);
  }
  std::vector<std::string> gaps;
  gaps.reserve(missing.size());
  for (const auto& [step, names] : missing) {
    gaps.push_back(step ? Format("{}: lacks the weights that have not changed since step {}, which are stored there in "
                                 "{}; put the folder step{} of the same recording beside this step's",
                                 index_.native(), *step, Listed(names), *step)
                        : Format("{}: lacks {} beside it; copy the whole folder", index_.native(), Listed(names)));
  }
  return gaps;
}

TensorPtr StoredTensors::Open(const Value& value) {
  if (value.id >= places_.size() || places_[value.id].file == nullptr || !value.dtype()) {
    Fail("{}: holds no elements of this {} tensor", index_.native(), Printable(value.signature->dtype_name, 100));
  }
  const auto [stored, key] = places_[value.id];
  auto file = std::make_shared<File>(stored->path);
  {
    const std::lock_guard lock(stored->mutex);
    if (!stored->layouts) stored->layouts = ReadSafetensorsLayouts(*file);
  }
  const auto found = stored->layouts->find(std::string(key));
  if (found == stored->layouts->end()) {
    Fail("{}: has no tensor {}, which the index names; copy the recording again", file->name(), Printable(key, 200));
  }
  StridedLayout layout{.dtype = *value.dtype(), .shape = value.shape(), .offset_bytes = found->second.offset_bytes};
  if (found->second.dtype != Info(layout.dtype).part ||
      SpanBytes(found->second, file->name()) != SpanBytes(layout, file->name())) {
    Fail("{}: holds {} as {} {}, but the index has {} {}; copy the recording again", file->name(), Printable(key, 200),
         Name(found->second.dtype), ShapeText(found->second.shape), Name(layout.dtype), ShapeText(layout.shape));
  }
  return MakeStridedTensor(std::move(file), std::move(layout));
}

}  // namespace opdiff
