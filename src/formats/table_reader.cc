#include "formats/table_reader.h"

#include "base/fail.h"
#include "base/text.h"
#include "formats/csv.h"

namespace opdiff {

std::string_view TableRow::Text(size_t index) const {
  return index < cells.size() ? CsvRows::WithoutGuard(Trimmed(cells[index])) : std::string_view();
}

void ReadTable(const Path& path, const RowVisitor& visit) {
  const File file(path);
  const std::string start = file.FirstBytes(4);
  if (start == "\xD0\xCF\x11\xE0") {
    Fail("{}: is a workbook with a password, or of Excel 97-2003; save it as plain XLSX or as CSV", path.native());
  }
  start == "PK\3\4" ? ReadXlsx(path, visit) : ReadCsv(path, visit);
}

}  // namespace opdiff
