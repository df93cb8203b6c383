// The two kinds of file in a recording, which docs/formats.md describes. Both are written unbuffered, so that a crash
// loses nothing that was whole. Texts that go into them are JSON already, and names are quoted.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>

#include "base/file.h"
#include "record/statistics.h"

namespace opdiff {

// All that writes here throws this. It is no Error, since the recorder ends the recording and lets the run go on.
struct WriteFailure : std::exception {
  explicit WriteFailure(int number) : error_number(number) {}
  int error_number;
};

// A file that did not exist before.
class NewFile {
 public:
  explicit NewFile(Path path);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  const Path& path() const { return path_; }
  // Returns the offset after the bytes.
  uint64_t Write(uint64_t offset_bytes, std::string_view bytes) const;
  void Truncate(uint64_t size_bytes) const;
  // A network file system may tell only now that it is full.
  void Close();

 private:
  Path path_;
  int descriptor_;
};

// A JSON object that grows by a line for each record, and is closed only when the step has ended.
class IndexFile {
 public:
  explicit IndexFile(Path path) : file_(std::move(path)) {}

  // The members of the object `header` come before the records, and those of `trailer` after them.
  void Start(std::string_view header);
  // `record` is one member: its name, a colon and an object.
  void Append(std::string_view record) { AppendLine(",\n", record); }
  void DropRecords();
  void Finish(std::string_view trailer);
  void Close() { file_.Close(); }

 private:
  void AppendLine(std::string_view separator, std::string_view text);

  NewFile file_;
  uint64_t size_bytes_ = 0;
  uint64_t header_bytes_ = 0;
  std::string line_;
};

// A safetensors file that is valid after each tensor. Its header grows into the spaces that pad it.
class GrowingSafetensors {
 public:
  GrowingSafetensors(Path path, uint64_t header_bytes) : file_(std::move(path)), data_offset_(header_bytes) {}

  const Path& path() const { return file_.path(); }
  uint64_t size_bytes() const { return size_bytes_; }
  // Returns the tensor's key, which is `name` unless that is taken; or nothing if the file is full.
  std::optional<std::string> Append(std::string_view name, const Elements& elements);
  // Drops what a failed write left.
  void Close();

 private:
  NewFile file_;
  uint64_t data_offset_;
  uint64_t size_bytes_ = 0;
  uint64_t closing_brace_offset_ = sizeof(uint64_t) + 1;
  bool is_writing_ = false;
  std::unordered_set<std::string> keys_;
};

}  // namespace opdiff
