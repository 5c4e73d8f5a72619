#include "tools/tune/config_file.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/spec/settings_size.h"
#include "tools/tune/config_forms.h"

namespace tessera::engine {
namespace {

using config::At;
using config::Names;

class IgnoreEvents final : public YAML::EventHandler {
  using Mark = YAML::Mark;
  using Style = YAML::EmitterStyle::value;
  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {}
  void OnSequenceStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       Style /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  Style /*style*/) override {}
  void OnMapEnd() override {}
};

// At a stray comma, such as starts a CSV file from pandas, yaml-cpp finds empty documents for ever.
bool HasEndlessDocuments(const std::string& text) {
  constexpr int kMostDocuments = 100;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  IgnoreEvents handler;
  for (int i = 0; i < kMostDocuments; ++i) {
    if (!parser.HandleNextDocument(handler)) return false;
  }
  return true;
}

absl::StatusOr<pb::SearchSpace> ReadSpace(const std::string& text, Names& warnings) try {
  if (HasEndlessDocuments(text))
    return BadJob("line 1: this is not one YAML document; look for a stray comma");
  std::vector<YAML::Node> documents;
  std::ranges::copy_if(YAML::LoadAll(text), std::back_inserter(documents),
                       [](const YAML::Node& each) { return !each.IsNull(); });
  if (documents.empty()) return BadJob("line 1: the file is empty; it needs studySpec or trainingInput");
  if (documents.size() > 1) throw At(documents[1], "a second document starts here; give one");
  return config::HasStudySpec(documents[0]) ? config::ReadVertexStudy(documents[0], warnings)
                                            : config::ReadCloudMlSearch(documents[0], warnings);
} catch (const config::Fault& fault) {
  return BadJob("%s", fault.what());
} catch (const YAML::DeepRecursion& error) {
  return BadJob("line %d: hundreds of lists or mappings are open, which no search needs; close them",
                error.mark.line + 1);
} catch (const YAML::Exception& error) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  const std::string& line = lines[std::clamp<int64_t>(error.mark.line, 0, std::ssize(lines) - 1)];
  const bool has_odd_spaces = absl::StrContains(text, "\n\t") || absl::StrContains(text, "\u00a0");
  return BadJob("line %d: this is not YAML: %s, at %s%s", error.mark.line + 1, error.msg, Quote(line),
                has_odd_spaces ? ". Use plain spaces in place of the file's tabs or no-break spaces" : "");
}

}  // namespace

absl::StatusOr<pb::SearchSpace> ParseSearchSpace(const std::string& text, const std::string& source,
                                                 Reporter& reporter) {
  TESSERA_RETURN_IF_ERROR(CheckSettingsSize(source, text.size(), kMostSearchBytes));
  Names warnings;
  // YAML ends a line at a lone CR too, but yaml-cpp does not.
  absl::StatusOr<pb::SearchSpace> space =
      ReadSpace(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), warnings);
  if (!space.ok()) return BadJob("%s, %s", source, space.status().message());
  for (const std::string& warning : warnings)
    reporter.Warn({"search_file", absl::StrFormat("%s: %s", source, warning)});
  return space;
}

}  // namespace tessera::engine
