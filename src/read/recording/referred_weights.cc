#include "read/recording/referred_weights.h"

#include <functional>
#include <vector>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// A file that cannot be read has no tensors, and a reason.
struct OpenedFile {
  Path path;
  std::map<std::string, TensorPtr, std::less<>> tensors;
  std::string failure;
};

OpenedFile OpenFile(const Path& path) try {
  if (!IsFile(path)) return {.path = path, .failure = Format("{} is missing", path.native())};
  return {.path = path, .tensors = ReadCheckpointFile(path)};
} catch (const Error&) {
  return {.path = path, .failure = Format("{} is damaged or cannot be read", path.native())};
}

TensorPtr IfUnchanged(const OpenedFile& file, const std::string& key, DType dtype, uint64_t elements,
                      std::string_view hash) try {
  const auto found = file.tensors.find(key);
  const TensorPtr loaded = found != file.tensors.end() ? LoadedAs(found->second, dtype) : nullptr;
  return loaded && loaded->elements() == elements && HashOf(*loaded).Text() == hash ? loaded : nullptr;
} catch (const Error&) {
  return nullptr;
}

// A weight may be wider than its file has it, so its place is given by its hash and not by an offset.
class HashedWeight final : public Tensor {
 public:
  HashedWeight(TensorPtr loaded, const Shape& shape, std::string hash)
      : Tensor(loaded->dtype(), shape), loaded_(std::move(loaded)), hash_(std::move(hash)) {}

  std::optional<StoredPlace> place() const override { return StoredPlace{hash_, 0}; }
  void Read(uint64_t first, size_t count, std::byte* out) const override { loaded_->Read(first, count, out); }

 private:
  TensorPtr loaded_;
  std::string hash_;
};

}  // namespace

TensorPtr VerifiedWeights::Find(const std::string& name, const std::function<TensorPtr()>& verify) {
  std::unique_lock all(mutex_);
  Entry& entry = entries_[name];
  all.unlock();
  const std::lock_guard own(entry.mutex);
  if (!entry.tensor) entry.tensor = verify();
  return *entry.tensor;
}

bool ReferredWeights::Add(const Value& value, std::string_view file, std::string_view key, std::string_view hash) {
  const std::optional<DType> dtype = value.dtype();
  if (!IsCheckpointFile(file) || !dtype) return false;
  Reference reference{std::string(file), std::string(key), std::string(hash), *dtype, value.elements()};
  by_value_id_[value.id] = &*weights_.try_emplace(std::move(reference)).first;
  return true;
}

// The recorder measures the way from the index's real place. A cache of downloads may since have made each file a link.
Path ReferredWeights::FindFile(const std::string& name) const {
  std::error_code ignored;
  const auto beside = [&](const Path& index) { return (index.parent_path() / folder_ / name).lexically_normal(); };
  const Path given = beside(std::filesystem::absolute(index_, ignored));
  const Path followed = beside(std::filesystem::canonical(index_, ignored));
  return IsFile(followed) || !IsFile(given) ? followed : given;
}

std::optional<std::string> ReferredWeights::Verify(VerifiedWeights& known, WorkerPool& pool) {
  if (weights_.empty()) return std::nullopt;
  std::map<std::string_view, OpenedFile> files;
  std::vector<Weights::value_type*> all;
  for (auto& weight : weights_) {
    if (!files.contains(weight.first.file)) files[weight.first.file] = OpenFile(FindFile(weight.first.file));
    all.push_back(&weight);
  }
  pool.ForEachReading(all.size(), [&](size_t index) {
    auto& [reference, verified] = *all[index];
    const OpenedFile& file = files.at(reference.file);
    const std::string name = Format("{}\n{}\n{} {} {}", file.path.native(), reference.key, Name(reference.dtype),
                                    reference.elements, reference.hash);
    verified = known.Find(name, std::bind_front(IfUnchanged, std::cref(file), reference.key, reference.dtype,
                                                reference.elements, reference.hash));
  });
  std::erase_if(all, [](const auto* weight) { return weight->second != nullptr; });
  if (all.empty()) return std::nullopt;
  const Reference& first = all.front()->first;
  std::string reason = files.at(first.file).failure;
  if (reason.empty()) reason = Format("{} has changed in {}", files.at(first.file).path.native(), first.key);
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
  return std::make_shared<HashedWeight>(tensor, value.shape(), reference.hash);
}

}  // namespace opdiff
