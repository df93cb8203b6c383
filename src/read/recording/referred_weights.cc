#include "read/recording/referred_weights.h"

#include <vector>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// A file that cannot be read has no tensors, and a reason.
struct OpenedFile {
  std::map<std::string, TensorPtr, std::less<>> tensors;
  std::string failure;
};

OpenedFile OpenFile(const Path& path) try {
  if (!IsFile(path)) return {.failure = Format("{} is missing", path.native())};
  return {.tensors = ReadCheckpointFile(path)};
} catch (const Error&) {
  return {.failure = Format("{} is damaged or cannot be read", path.native())};
}

bool HasHash(const Tensor& tensor, std::string_view hash) try {
  return HashOf(tensor).Text() == hash;
} catch (const Error&) {
  return false;
}

// Its hash stands for its place, as it may be wider than the file has it.
class VerifiedWeight final : public Tensor {
 public:
  VerifiedWeight(TensorPtr loaded, const Shape& shape, std::string hash)
      : Tensor(loaded->dtype(), shape), loaded_(std::move(loaded)), hash_(std::move(hash)) {}

  std::optional<StoredPlace> place() const override { return StoredPlace{hash_, 0}; }
  void Read(uint64_t first, size_t count, std::byte* out) const override { loaded_->Read(first, count, out); }

 private:
  TensorPtr loaded_;
  std::string hash_;
};

}  // namespace

bool ReferredWeights::Add(const Value& value, std::string_view file, std::string_view key, std::string_view hash) {
  const std::optional<DType> dtype = value.dtype();
  if (!IsCheckpointFile(file) || !dtype) return false;
  Reference reference{std::string(file), std::string(key), std::string(hash), *dtype, value.elements()};
  by_value_id_[value.id] = &*weights_.try_emplace(std::move(reference)).first;
  return true;
}

// The recorder does not follow links, but the index or a folder above it may have been reached through one.
Path ReferredWeights::FindFile(const std::string& name) const {
  std::error_code ignored;
  const auto beside = [&](const Path& index) { return (index.parent_path() / folder_ / name).lexically_normal(); };
  const Path given = beside(std::filesystem::absolute(index_, ignored));
  const Path followed = beside(std::filesystem::canonical(index_, ignored));
  return IsFile(given) || !IsFile(followed) ? given : followed;
}

std::optional<std::string> ReferredWeights::Verify(WorkerPool& pool) {
  if (weights_.empty()) return std::nullopt;
  std::map<std::string_view, OpenedFile> files;
  std::vector<Weights::value_type*> all;
  for (auto& weight : weights_) {
    if (!files.contains(weight.first.file)) files[weight.first.file] = OpenFile(FindFile(weight.first.file));
    all.push_back(&weight);
  }
  pool.ForEachReading(all.size(), [&](size_t index) {
    auto& [reference, verified] = *all[index];
    const auto& tensors = files.at(reference.file).tensors;
    const auto found = tensors.find(reference.key);
    const TensorPtr loaded = found != tensors.end() ? LoadedAs(found->second, reference.dtype) : nullptr;
    if (loaded && loaded->elements() == reference.elements && HasHash(*loaded, reference.hash)) verified = loaded;
  });
  std::erase_if(all, [](const auto* weight) { return weight->second != nullptr; });
  if (all.empty()) return std::nullopt;
  const Reference& first = all.front()->first;
  std::string reason = files.at(first.file).failure;
  if (reason.empty()) reason = Format("{} has changed in {}", FindFile(first.file).native(), first.key);
  return Format(
      "{}: lacks {} that it left in a checkpoint, as {}; put the checkpoint that it was recorded with there, or a link "
      "to it",
      index_.native(), Counted(all.size(), "weight"), Printable(reason, 1000));
}

const void* ReferredWeights::Locate(const Value& value) const {
  const auto found = by_value_id_.find(value.id);
  return found != by_value_id_.end() ? found->second : nullptr;
}

TensorPtr ReferredWeights::Open(const Value& value) const {
  const auto& [reference, tensor] = *by_value_id_.at(value.id);
  if (!tensor || tensor->elements() != value.elements()) {
    Fail("{}: the checkpoint lacks this weight as it was recorded", index_.native());
  }
  return std::make_shared<VerifiedWeight>(tensor, value.shape(), reference.hash);
}

}  // namespace opdiff
