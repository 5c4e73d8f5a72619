#include "engine/checkpoint/upgrade.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <set>

#include "absl/strings/str_replace.h"
#include "engine/base/utf8.h"
#include "engine/features/cell.h"

namespace tessera::engine {
namespace {

class IgnoreRemarks final : public google::protobuf::io::ErrorCollector {
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

// Only where the manifest shows it. An export does not tell, a stream has no end, and a job that has finished
// is still in its last epoch.
bool HadStepsLeft(const pb::Manifest& manifest) {
  const pb::Training& training = manifest.job().training();
  if (!manifest.has_training() || manifest.job().input().train_files().empty()) return false;
  const pb::EarlyStoppingState& found = manifest.training().steering();
  // A refit has more rows than the best model had, and so at least its steps.
  if (training.refit() && found.has_end_step()) return manifest.step() - found.end_step() < found.best_step();
  if (training.refit() || training.has_patience()) return !found.has_end_step();
  return training.has_train_steps() ? manifest.step() < training.train_steps()
                                    : manifest.training().position().epoch() + 1 < training.epochs();
}

void UpgradeVersion1(const std::string& text, pb::Manifest& manifest) {
  pb::ManifestV1 old;
  IgnoreRemarks remarks;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.RecordErrorsTo(&remarks);
  parser.ParseFromString(text, &old);

  pb::Job& job = *manifest.mutable_job();
  // Nothing is known of what it saw.
  job.mutable_features()->set_extrapolate(true);
  if (job.model().loss() == pb::Model::SQUARED) job.mutable_label()->set_extrapolate(true);
  if (!job.label().weight_column().empty()) job.mutable_label()->set_weight_scale(1);
  if (job.training().holdout() > 0) job.mutable_training()->set_holdout_by("");

  if (!old.job().input().normalize_text()) job.mutable_input()->set_encoding("bytes");

  std::set<std::string> tables;
  for (const pb::Section& section : manifest.tables()) {
    if (!tables.insert(section.name()).second) continue;
    pb::Model::TableSeed& entry = *job.mutable_model()->add_table_seeds();
    entry.set_name(section.name());
    entry.set_seed(HashBytes(old.job().model().caseless_seeds() ? FoldName(section.name()) : section.name()));
  }

  if (HadStepsLeft(manifest)) manifest.set_is_unfinished(true);
  manifest.set_format_version(2);
}

void UpgradeVersion2(pb::Manifest& manifest) {
  if (manifest.training().has_position()) {
    pb::DataPosition& position = *manifest.mutable_training()->mutable_position();
    position.clear_rows_used();
    position.set_has_only_epoch(true);
  }
  manifest.set_format_version(3);
}

void UpgradeVersion3(pb::Manifest& manifest) {
  manifest.mutable_job()->mutable_features()->set_fold_spellings(false);
  manifest.set_format_version(4);
}

}  // namespace

std::string WithQuotedEncoding(const std::string& text) {
  return absl::StrReplaceAll(text, {{" encoding: BYTES\n", " encoding: \"bytes\"\n"},
                                    {" encoding: UTF8\n", " encoding: \"utf-8\"\n"}});
}

void UpgradeManifest(const std::string& text, pb::Manifest& manifest) {
  if (manifest.format_version() == 1) UpgradeVersion1(text, manifest);
  if (manifest.format_version() == 2) UpgradeVersion2(manifest);
  if (manifest.format_version() == 3) UpgradeVersion3(manifest);
}

}  // namespace tessera::engine
