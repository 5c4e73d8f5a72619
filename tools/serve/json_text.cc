#include "tools/serve/json_text.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "engine/base/printable.h"
#include "engine/base/utf8.h"

namespace tessera::engine::serve {
namespace {

// simdjson does not say where a fault is, so a slower parser finds it. It builds nothing.
class FaultFinder : public nlohmann::json_sax<nlohmann::json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    if (text.find_first_of(".eE") != std::string::npos) return true;
    fault = "the whole number " + text.substr(0, kLongest) + " has over 64 bits; send it as a string";
    return false;
  }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return true; }
  bool key(string_t& /*value*/) override { return true; }
  bool end_object() override { return true; }
  bool start_array(size_t /*size*/) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();
    fault = what.substr(what.find("] ") + 2, kLongest);
    return false;
  }

  std::string fault;

 private:
  static constexpr size_t kLongest = 300;
};

std::string WithNullForNan(std::string_view text) {
  std::string result;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!is_in_string && text.substr(i).starts_with("NaN")) {
      result += "null";
      i += 2;
      continue;
    }
    result += text[i];
    if (text[i] == '"') is_in_string = !is_in_string;
    if (text[i] == '\\' && i + 1 < text.size()) result += text[++i];
  }
  return result;
}

template <typename Real>
void AppendReal(Real number, std::string& json) {
  std::array<char, 32> digits;
  const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  json += text;
  if (text.find_first_of(".e") == std::string_view::npos) json += ".0";  // So that its type does not vary.
}

}  // namespace

absl::StatusOr<dom::element> ParseJson(std::string_view text, dom::parser& parser) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.empty()) return BadJob("malformed JSON: the body is empty");
  dom::element root;
  simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::SUCCESS) return root;
  const std::string mended = WithNullForNan(text);
  if (mended.size() != text.size()) error = parser.parse(mended.data(), mended.size()).get(root);
  if (error == simdjson::SUCCESS) return root;
  FaultFinder finder;
  nlohmann::json::sax_parse(mended, &finder);
  return BadJob("malformed JSON: %s", finder.fault.empty() ? simdjson::error_message(error) : finder.fault);
}

Value ValueOf(dom::element scalar) {
  switch (scalar.type()) {
    case dom::element_type::STRING:
      return scalar.get_string().value_unsafe();
    case dom::element_type::INT64:
      return scalar.get_int64().value_unsafe();
    case dom::element_type::UINT64:
      return scalar.get_uint64().value_unsafe();
    case dom::element_type::DOUBLE:
      return scalar.get_double().value_unsafe();
    case dom::element_type::BOOL:
      return scalar.get_bool().value_unsafe();
    default:
      return {};
  }
}

void AppendJsonNumber(double number, std::string& json) { AppendReal(number, json); }
void AppendJsonNumber(float number, std::string& json) { AppendReal(number, json); }

void AppendJsonValue(const Value& value, std::string& json) {
  std::array<char, 32> digits;
  const std::string_view text = value.text(digits);
  if (text.empty()) {
    json += "null";
  } else if (std::holds_alternative<std::string_view>(value.content())) {
    AppendJsonString(text, json);
  } else {
    json += text;
  }
}

void AppendJsonError(std::string_view why, std::string& json) {
  json += R"({"error":)";
  AppendJsonString(IsUtf8(why) ? why : Printable(why), json);
  json += '}';
}

}  // namespace tessera::engine::serve
