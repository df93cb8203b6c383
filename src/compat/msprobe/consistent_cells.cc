// A row of --consistent_check is measured on joined tensors, but its cells describe each part as it was dumped.

#include "compat/msprobe/cells.h"
#include "compat/msprobe/consistent.h"
#include "match/mapping.h"

namespace opdiff::msprobe {
namespace {

// Hands cells on, but for those that get another text.
class Respelt final : public CellRows {
 public:
  using Speller = std::function<std::optional<std::string>(std::string_view title)>;

  Respelt(std::span<const Column> columns, Speller spell, CellRows& out)
      : columns_(columns), spell_(std::move(spell)), out_(out) {}

  void Text(std::string_view text) override {
    if (Keeps()) out_.Text(text);
  }
  void Plain(std::string_view text) override {
    if (Keeps()) out_.Plain(text);
  }
  void Recurring(std::string_view token) override {
    if (Keeps()) out_.Recurring(token);
  }
  void Number(double value) override {
    if (Keeps()) out_.Number(value);
  }
  void Integer(int64_t value) override {
    if (Keeps()) out_.Integer(value);
  }
  void Paint(Fill fill) override { out_.Paint(fill); }
  void EndRow() override { out_.EndRow(); }

 private:
  bool Keeps() {
    const std::optional<std::string> text = spell_(columns_[next_++].title);
    // A list of numbers and semicolons cannot be a formula, though it may start with a minus.
    if (text) text->find_first_not_of("-+.;e0123456789") == std::string::npos ? out_.Plain(*text) : out_.Text(*text);
    return !text;
  }

  std::span<const Column> columns_;
  Speller spell_;
  CellRows& out_;
  size_t next_ = 0;
};

}  // namespace

std::optional<std::string> ConsistentCheck::Cell(std::string_view title, const ValuePair& pair) const {
  if (title == "Requires_grad Consistent")
    return Cell("NPU Requires_grad", pair).value_or(std::string(kAbsent)) ==
                   Cell("Bench Requires_grad", pair).value_or(std::string(kAbsent))
               ? "True"
               : "False";
  const size_t side = title.starts_with("NPU ") ? 0 : 1;
  const Value* value = side == 0 ? pair.target : title.starts_with("Bench ") ? pair.golden : nullptr;
  if (value == nullptr) return std::nullopt;
  const std::string_view column = title.substr(title.find(' ') + 1);
  const std::vector<const Value*>& parts = dumped_[side]->parts[value->id];
  const auto listed = [&](std::string_view separator, const std::function<std::string(const Value&)>& spell) {
    std::string text = spell(*parts[0]);
    for (const Value* part : std::span(parts).subspan(1)) text.append(separator).append(spell(*part));
    return text;
  };
  if (column == "Requires_grad") return std::string(Side(parts[0]).RequiresGrad());
  if (column == "Tensor Shape" && value->IsTensor())
    return listed(";", [](const Value& part) { return ShapeText(part.shape()); });
  if (parts.size() == 1) return std::nullopt;
  if (column == "Name") {
    std::string scratch;
    return listed(xlsx_ ? ";\n" : ";  ",
                  [&](const Value& part) { return std::string(RowName(dumped_[side]->run, part, scratch)); });
  }
  if (column == "Dtype") return listed(";", [](const Value& part) { return std::string(Side(&part).dtype()); });
  if (column != "mean" && column != "l2norm") return std::nullopt;
  return listed(";",
                [&](const Value& part) { return Side(&part).statistic(column == "mean" ? kMean : kNorm).ToString(); });
}

void ConsistentCheck::WriteRow(const ValuePair& pair, std::span<const Column> columns,
                               const std::function<void(CellRows&)>& write, CellRows& out) const {
  Respelt cells(
      columns, [&](std::string_view title) { return Cell(title, pair); }, out);
  write(cells);
}

}  // namespace opdiff::msprobe
