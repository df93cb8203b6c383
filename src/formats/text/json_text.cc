#include "formats/text/json_text.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <stdexcept>

#include "formats/text/json.h"

namespace opdiff {
namespace {

struct Output {
  using Ch = char;

  void Put(char c) {
    if (c != '\n' || !one_line) return text.push_back(c);
    if (text.back() == ',') text += ' ';
  }
  void Flush() {}

  bool one_line;
  std::string text;
};

// Strings and numbers are copied as they stand, since RapidJSON would escape and round them otherwise than we do.
class Indenter : public rapidjson::PrettyWriter<Output> {
 public:
  Indenter(const rapidjson::MemoryStream& in, Output& out) : PrettyWriter(out), in_(in), after_string_(in.begin_) {}

  bool RawNumber(const char* text, size_t length, bool) { return RawValue(text, length, rapidjson::kNumberType); }
  bool Key(const char* text, size_t length, bool copy) { return String(text, length, copy); }
  bool String(const char*, size_t, bool) {
    const char* quote = std::find(std::exchange(after_string_, in_.src_), in_.src_, '"');
    return RawValue(quote, static_cast<size_t>(in_.src_ - quote), rapidjson::kStringType);
  }

 private:
  const rapidjson::MemoryStream& in_;
  const char* after_string_;
};

}  // namespace

Json::Json(std::string_view text) { AppendJsonString(text_, text); }

Json::Json(double number) { AppendJsonNumber(text_, number); }

Json Json::Raw(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json Json::Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object = Raw("{}");
  for (const auto& [key, value] : members) object.Add(key, value);
  return object;
}

Json Json::List(std::initializer_list<Json> items) {
  Json list = Raw("[]");
  for (const Json& item : items) list.Append(item);
  return list;
}

void Json::Append(const Json& item) {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_.append(item.text_).append("]");
}

void Json::Add(std::string_view key, const Json& value) {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  AppendJsonString(text_, key);
  text_.append(":").append(value.text_).append("}");
}

std::string Json::Spaced(unsigned indent) const {
  rapidjson::MemoryStream in(text_.data(), text_.size());
  Output out{.one_line = indent == 0};
  Indenter indenter(in, out);
  indenter.SetIndent(' ', indent);
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  if (rapidjson::Reader().Parse<kFlags>(in, indenter).IsError()) throw std::logic_error("invalid JSON was made");
  return std::move(out.text);
}

}  // namespace opdiff
