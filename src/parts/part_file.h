#pragma once

#include "compare/conclusion.h"
#include "parts/frames.h"
#include "parts/part.h"
#include "report/report_files.h"

// A part is its head, and then for each unit: any rows and their open states, a page unless it could not be read, and
// its record.
namespace opdiff {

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
