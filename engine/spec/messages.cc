#include "engine/spec/messages.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/spec/flag_list.h"

namespace tessera::engine {
namespace {

std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-=/:,").find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_plain)
             ? text
             : absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

// How an interface writes a flag with its value. Either may be empty.
using Spell = std::string (*)(const std::string& flag, const std::string& value);

std::string AsFlag(const std::string& flag, const std::string& value) {
  return value.empty() ? flag : flag + " " + (flag == "--set" ? ShellWord(value) : value);
}

std::string PythonValue(const std::string& text) {
  if (double unused = 0; absl::SimpleAtod(text, &unused)) return text;
  if (text == "true" || text == "false") return text == "true" ? "True" : "False";
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"(\')"}}), "'");
}

std::string AsKeyword(const std::string& flag, const std::string& value) {
  if (flag == "--restart" || flag.starts_with("--no-")) return KeywordOf(flag) + "=True";
  if (flag != "--set") return value.empty() ? KeywordOf(flag) : KeywordOf(flag) + "=" + PythonValue(value);
  const size_t equals = value.find('=');
  return absl::StrCat("set={", PythonValue(value.substr(0, equals)), ": ",
                      PythonValue(value.substr(equals + 1)), "}");
}

// Nothing if `setting` is none. Where a value is at fault, it may stand in a job file, so both names are
// given.
std::optional<std::string> FlagFor(const std::string& setting, bool is_at_fault, Spell spell) {
  // The library's arguments, and what is set for a list of columns.
  static const std::map<std::string, std::string> kOthers = {
      {"Start::kRestart", "--restart"},
      {"Scoring::files", "--files"},
      {"PredictionOutput::kept_columns", "--keep"},
      {"PredictionOutput::path", "--out"},
      {"PredictionOutput::keeps_exact", "--keep-exact"},
      {"directory", "--out"},
      {"json", "--json"},
      {"columns.type=NUMERIC", "--numeric"},
      {"columns.type=CATEGORICAL", "--categorical"},
      {"columns.type=VECTOR", "--vector"},
      {"columns.type=IGNORE", "--ignore"}};
  if (const auto other = kOthers.find(setting); other != kOthers.end()) return spell(other->second, "");
  const size_t equals = setting.find('=');
  const JobField* const field = FindJobField(setting.substr(0, equals));
  if (field == nullptr && !setting.starts_with("columns.") && !setting.starts_with("crosses.")) return {};
  const pb::Flag* const flag = field == nullptr ? nullptr : field->Flag();
  if (flag == nullptr) return equals == std::string::npos ? setting : spell("--set", setting);
  if (equals != std::string::npos) return spell(flag->name(), setting.substr(equals + 1));
  return is_at_fault ? absl::StrCat(setting, " (", spell(flag->name(), ""), ")") : spell(flag->name(), "");
}

// The setting that the backtick at `open` marks, if it stands as a word of its own and not in a path or name.
std::optional<std::string> MarkedSetting(std::string_view text, size_t open) {
  const size_t close = text.find('`', open + 1);
  if (close == std::string_view::npos) return std::nullopt;
  const char before = open == 0 ? ' ' : text[open - 1];
  const auto ends_word = [&](size_t at) { return at >= text.size() || absl::ascii_isspace(text[at]); };
  const size_t after = std::min(text.find_first_not_of(".,;:)", close + 1), text.size());
  if (!(absl::ascii_isspace(before) || before == '(') || !ends_word(after)) return std::nullopt;
  return std::string(text.substr(open + 1, close - open - 1));
}

std::string Reworded(std::string_view text, Spell spell) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const std::optional<std::string> setting = text[at] == '`' ? MarkedSetting(text, at) : std::nullopt;
    const size_t end = setting ? at + setting->size() + 2 : at;
    const auto flag = setting ? FlagFor(*setting, text.substr(end).starts_with(" is "), spell) : std::nullopt;
    result += flag ? *flag : text.substr(at, 1);
    at = flag ? end : at + 1;
  }
  return result;
}

}  // namespace

std::vector<std::string> FieldsNamedIn(std::string_view text) {
  std::vector<std::string> fields;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.", begin), text.size());
    std::string word(text.substr(begin, end - begin));
    if (word.ends_with('.')) word.pop_back();
    // "model" is a word as well as a field, and a user's name follows a quote or a slash.
    const char before = begin == 0 ? ' ' : text[begin - 1];
    const bool is_marked = before == '`' && MarkedSetting(text, begin - 1).has_value();
    const bool may_be_field = is_marked || (before == ' ' && word.find('.') != std::string::npos);
    if (may_be_field && FindJobField(word) != nullptr && std::ranges::count(fields, word) == 0)
      fields.push_back(word);
  }
  return fields;
}

std::string WithFlags(std::string_view text) { return Reworded(text, AsFlag); }
std::string WithKeywords(std::string_view text) { return Reworded(text, AsKeyword); }

}  // namespace tessera::engine
