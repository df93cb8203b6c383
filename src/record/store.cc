#include "record/store.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "formats/text/json.h"

namespace opdiff {

void TensorStore::BeginStep(Path folder, int64_t step) {
  recent_.merge(older_);
  older_.clear();
  std::erase_if(recent_, [&](const auto& known) { return known.second.weight_in_step != step_; });
  folder_ = std::move(folder);
  step_ = step;
  files_in_step_ = 0;
}

void TensorStore::Keep(const Elements& elements, std::string_view name, bool is_weight, std::string& members) {
  constexpr size_t kMostRecent = 1 << 16;
  if (recent_.size() >= kMostRecent) older_ = std::exchange(recent_, {});
  const Content content{elements.dtype, elements.bytes.size(), HashOf(elements.bytes)};
  Stored* stored = Find(content);
  if (stored == nullptr || (stored->file && !IsStillThere(*stored->file))) {
    stored = &recent_.insert_or_assign(content, Store(elements, content.hash, name, is_weight)).first->second;
  }
  if (is_weight) stored->weight_in_step = step_;
  members += stored->members;
  if (stored->file && stored->file->step != step_)
    members.append(",\"step\":").append(std::to_string(stored->file->step));
}

void TensorStore::CloseFile() {
  if (const auto file = std::move(file_)) file->Close();
}

TensorStore::Stored* TensorStore::Find(const Content& content) {
  if (const auto found = recent_.find(content); found != recent_.end()) return &found->second;
  auto older = older_.extract(content);
  return older ? &recent_.insert(std::move(older)).position->second : nullptr;
}

// An earlier step may have been moved away while the run goes on.
bool TensorStore::IsStillThere(WrittenFile& file) const {
  std::error_code ignored;
  if (file.seen_in_step != step_ && std::filesystem::file_size(file.path, ignored) != file.size_bytes) return false;
  file.seen_in_step = step_;
  return true;
}

TensorStore::Stored TensorStore::Store(const Elements& elements, const ContentHash& hash, std::string_view name,
                                       bool is_weight) {
  const std::string statistics = StatisticsText(elements);
  if (const auto* weight =
          is_weight && checkpoint_ ? checkpoint_->Find(elements.dtype, elements.bytes, hash) : nullptr) {
    refers_to_checkpoint_ = true;
    return {Format(R"({}"checkpoint":{},"key":{},"hash":"{}")", statistics, JsonString(weight->file),
                   JsonString(weight->key), hash.Text())};
  }
  std::optional<std::string> key;
  while (!file_ || !(key = file_->Append(name, elements))) StartFile();
  written_->size_bytes = file_->size_bytes();
  return {Format(R"({}"file":"{}","key":{})", statistics, written_->path.filename().native(), *key), written_};
}

// A step with few tensors gets a small header, and one with many gets few files.
void TensorStore::StartFile() {
  CloseFile();
  file_ = std::make_unique<GrowingSafetensors>(folder_ / Format("tensors-{}-{}.safetensors", token_, file_count_),
                                               4096 << std::min(2 * files_in_step_, 6));
  written_ = std::make_shared<WrittenFile>(WrittenFile{file_->path(), step_, step_});
  ++file_count_;
  ++files_in_step_;
}

}  // namespace opdiff
