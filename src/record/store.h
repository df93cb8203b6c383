#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "read/recording/checkpoint.h"
#include "read/recording/content_hash.h"
#include "record/files.h"

namespace opdiff {

// Keeps the elements of a recording's tensors. Each distinct content is written and measured once.
//
// Every byte of a tensor is hashed each time that it is given, since version counters miss writes through `.data`,
// by fused optimizers and by foreign kernels. Not thread-safe.
class TensorStore {
 public:
  // `token` is part of each file's name. Weights that `checkpoint` holds are not written.
  TensorStore(std::string token, std::optional<Checkpoint> checkpoint)
      : token_(std::move(token)), checkpoint_(std::move(checkpoint)) {}

  // Of the last step, only the weights are remembered.
  void BeginStep(Path folder, int64_t step);
  // Appends the members that give the tensor's statistics and its place. `name` becomes its key if it is new.
  void Keep(const Elements& elements, std::string_view name, bool is_weight, std::string& members);
  void CloseFile();

  bool refers_to_checkpoint() const { return refers_to_checkpoint_; }

 private:
  struct Content {
    DType dtype;
    uint64_t size_bytes;
    ContentHash hash;
    bool operator==(const Content&) const = default;
  };
  struct ByHash {
    size_t operator()(const Content& content) const noexcept { return content.hash.low; }
  };
  struct WrittenFile {
    Path path;
    int64_t step;
    int64_t seen_in_step;
    uint64_t size_bytes = 0;
  };
  struct Stored {
    std::string members;
    std::shared_ptr<WrittenFile> file;  // Null if the checkpoint holds it.
    int64_t weight_in_step = -1;
  };
  using Known = std::unordered_map<Content, Stored, ByHash>;

  Stored* Find(const Content& content);
  bool IsStillThere(WrittenFile& file) const;
  Stored Store(const Elements& elements, const ContentHash& hash, std::string_view name, bool is_weight);
  void StartFile();

  std::string token_;
  std::optional<Checkpoint> checkpoint_;
  bool refers_to_checkpoint_ = false;
  Path folder_;
  int64_t step_ = 0;
  std::unique_ptr<GrowingSafetensors> file_;
  std::shared_ptr<WrittenFile> written_;  // It describes `file_`.
  int file_count_ = 0;
  int files_in_step_ = 0;
  // When `recent_` is full it replaces `older_`, so memory is bounded and what recurs stays known.
  Known recent_;
  Known older_;
};

}  // namespace opdiff
