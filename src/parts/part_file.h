// The file of a part: its format, a series of compressed frames, and its size and checksum. See docs/clusters.md.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "base/worker_pool.h"
#include "compare/conclusion.h"
#include "parts/part.h"
#include "report/report_files.h"

namespace opdiff {

enum class FrameKind : uint8_t { kHead, kRows, kPage, kRecord, kStates };

class FrameWriter {
 public:
  FrameWriter(Path path, WorkerPool& pool);

  void Add(FrameKind kind, std::string bytes);
  // Without this, no file is left.
  void Commit();

 private:
  void Flush();
  void Write(std::string_view bytes);

  OutputFile file_;
  WorkerPool& pool_;
  std::vector<std::pair<FrameKind, std::string>> held_;  // To be compressed on all threads.
  uint64_t held_bytes_ = 0;
  uint64_t size_bytes_ = 0;
  uint32_t crc_ = 0;
};

// Holds no descriptor, so there may be thousands. Every call throws Error for a file that is not sound.
class FrameReader {
 public:
  // Checks the format, the size and the checksum.
  explicit FrameReader(const Path& path);

  const std::string& name() const { return file_.name(); }
  uint32_t format() const { return format_; }
  bool AtEnd() const { return offset_ == end_; }
  bool NextIs(FrameKind kind) const { return !AtEnd() && kind_ == kind; }
  uint64_t next_packed_bytes() const { return packed_bytes_; }
  // These two take the next frame, which must be of that kind.
  std::string Read(FrameKind kind);
  void Skip(FrameKind kind);

  [[noreturn]] void FailAsDamaged() const;

 private:
  void CheckWhole();
  void MoveTo(uint64_t offset);

  File file_;
  uint32_t format_ = 0;
  uint64_t end_ = 0;
  // These describe the next frame.
  uint64_t offset_ = 0;
  FrameKind kind_ = FrameKind::kHead;
  uint64_t packed_bytes_ = 0;
  uint64_t plain_bytes_ = 0;
};

// A part is its head, and then for each unit: any rows and their open states, a page unless it could not be read, and
// its record.

class PartWriter final : public ShareSink {
 public:
  PartWriter(const Path& path, const PartHead& head, WorkerPool& pool);

  bool HasRoomFor(const std::vector<std::string>& blamed) const override { return budget_.MayHaveRoomFor(blamed); }
  void AddRows(const CsvRows& rows) override;
  void EndRows(const RunId& run, std::vector<StateCell> open) override;
  void AddPage(const RunPage& page) override;
  // It ends the unit.
  void AddRecord(const UnitRecord& record);
  void Commit() { frames_.Commit(); }

 private:
  void FlushRows();

  FrameWriter frames_;
  PageBudget budget_;
  std::string rows_;
};

// Every call throws Error for a file that is not sound.
class PartReader {
 public:
  explicit PartReader(const Path& path);

  const std::string& name() const { return frames_.name(); }
  const PartHead& head() const { return head_; }
  // The next of the head's units. Its shares of the reports go to `sink`, unless that is null.
  UnitRecord ReadUnit(ShareSink* sink);

 private:
  template <typename Struct>
  Struct Read(FrameKind kind);

  FrameReader frames_;
  PartHead head_;
  size_t units_read_ = 0;
};

}  // namespace opdiff
