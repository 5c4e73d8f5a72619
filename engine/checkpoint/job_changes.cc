#include "engine/checkpoint/job_changes.h"

#include <google/protobuf/util/field_mask_util.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <map>

#include "engine/config/idle_settings.h"
#include "engine/config/resolve.h"
#include "engine/config/shared_tables.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;
using google::protobuf::util::MessageDifferencer;

// Copies, set or not, the settings that leave the model of each step as it is in a job that trains as
// `saved`.
void CopyFreeSettings(const pb::Training& saved, const pb::Job& from, pb::Job& to) {
  const bool checks_files = ChecksChangeTraining(saved) && saved.holdout() == 0;
  const std::map<pb::Resume, bool> is_free = {
      {pb::ALWAYS, true},
      {pb::UNLESS_CHECKED_ON_FILES, !checks_files},
      {pb::UNLESS_CHECKED_ON_SOME_BATCHES, !checks_files || !saved.has_eval_steps()},
      {pb::UNLESS_CHECKS_PICK_THE_MODEL, !MakesChecks(saved) || saved.refit()},
      {pb::UNLESS_CHECKED, !MakesChecks(saved)}};
  google::protobuf::FieldMask mask;
  for (const JobField* field : JobFields()) {
    const google::protobuf::FieldOptions& facts = field->descriptor->options();
    if (facts.HasExtension(pb::free_on_resume) && is_free.at(facts.GetExtension(pb::free_on_resume)))
      mask.add_paths(field->path);
  }
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(from, mask, options, &to);
}

// The others. Files of ranges are compared by their contents.
pb::Job ModelSettings(const pb::Training& saved, pb::Job job) {
  CopyFreeSettings(saved, {}, job);
  job.mutable_training()->clear_length();
  for (std::string& path : *job.mutable_features()->mutable_ip_ranges()) path.clear();
  return job;
}

// Gives one spelling to the settings of a complete job that may be written in several.
void Normalize(pb::Job& job) {
  if (job.input().format() >= pb::Input::PARQUET) job.mutable_input()->clear_format();
  job.mutable_model()->clear_table_seeds();
  EraseIgnoredColumns(job);
  for (pb::Column& column : *job.mutable_columns()) {
    column.set_encoding(column.encoding());
    column.set_vocabulary(column.vocabulary());
    if (!column.has_extrapolate()) column.set_extrapolate(job.features().extrapolate());
  }
}

bool HaveSameOptimizers(const pb::Job& a, const pb::Job& b) {
  return std::ranges::all_of(kParts, [&](Part part) {
    const pb::Optimizer ours = OptimizerOf(a.training(), part);
    const pb::Optimizer theirs = OptimizerOf(b.training(), part);
    return !HasPart(a.model(), part) || (MessageDifferencer::Equivalent(ours, theirs) &&
                                         ours.has_loss_reduction() == theirs.has_loss_reduction());
  });
}

Layout LayoutOf(const pb::Job& saved) {
  Layout layout{.columns = {saved.label().column(), saved.label().weight_column()}};
  for (const pb::Column& column : saved.columns()) layout.columns.push_back(column.name());
  return layout;
}

// Fills in from the saved job all that `job` leaves open. Returns false if its columns are not the saved
// ones.
bool FillIn(const pb::Job& saved, const Layout& layout, pb::Job& job) {
  const pb::Job given = job;
  InheritSettings(saved, job);
  Underlay(saved.input(), *job.mutable_input());
  pb::Training training = saved.training();
  training.clear_length();
  Underlay(training, *job.mutable_training());
  if (!job.has_warm_start() && saved.has_warm_start()) job.set_warm_start(saved.warm_start());
  CopyFreeSettings(saved.training(), given, job);
  if (!InheritColumns({.job = saved}, layout, "", job).ok()) {
    *job.mutable_columns() = saved.columns();
    Underlay(saved.features(), *job.mutable_features());
    return false;
  }
  SpreadSharedSettings(job);
  return true;
}

void AddDropped(const Message& before, const Message& now, const std::string& prefix,
                std::vector<std::string>& paths) {
  const google::protobuf::Reflection& reflection = *before.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(before, &fields);
  for (const auto* field : fields) {
    if (field->message_type() != nullptr && !field->is_repeated()) {
      AddDropped(reflection.GetMessage(before, field), reflection.GetMessage(now, field),
                 prefix + field->name() + ".", paths);
    } else if (!IsSet(now, *field)) {
      paths.push_back(prefix + field->name());
    }
  }
}

template <typename Entries, typename NameOf>
bool DropsFromAnEntry(const Entries& before, const Entries& now, const NameOf& name_of) {
  std::map<std::string, typename Entries::value_type> kept;
  for (const auto& entry : now) kept[name_of(entry)].MergeFrom(entry);
  std::vector<std::string> paths;
  for (const auto& entry : before) AddDropped(entry, kept[name_of(entry)], "", paths);
  return !paths.empty();
}

std::vector<std::string> DroppedSettings(const pb::Job& before, const pb::Job& now) {
  std::vector<std::string> paths;
  AddDropped(before, now, "", paths);
  if (DropsFromAnEntry(before.columns(), now.columns(), [](const pb::Column& each) { return each.name(); }))
    paths.emplace_back("columns");
  if (DropsFromAnEntry(before.crosses(), now.crosses(), CrossName)) paths.emplace_back("crosses");
  return paths;
}

// It read Windows-1252 and UTF-16 unasked, and must now be told.
bool TakesAnEncoding(const pb::Job& saved) {
  return !saved.features().fold_spellings() && !TakesBytes(saved.input());
}

// Rates that fall to the end of training would have fallen otherwise towards another end.
bool MovesTheDecay(const pb::Training& saved, const pb::Training& given) {
  return Decays(saved) && !given.has_decay_steps() && given.length_case() != pb::Training::LENGTH_NOT_SET &&
         (!saved.refit() || given.has_refit()) &&
         (given.epochs() != saved.epochs() || given.train_steps() != saved.train_steps());
}

}  // namespace

std::vector<std::string> ChangedSettings(const pb::Manifest& saved, const pb::Job& given,
                                         const Layout* layout) {
  const pb::Job& complete = saved.job();
  pb::Job before = saved.training().given_job();
  pb::Job now = given;
  if (TakesAnEncoding(complete) && !before.input().has_encoding()) now.mutable_input()->clear_encoding();
  if (complete.input().train_files().empty()) {
    ClearFields(before, pb::FOR_FILES);
    ClearFields(now, pb::FOR_FILES);
  }
  std::vector<std::string> changed;
  if (MovesTheDecay(complete.training(), now.training())) changed.emplace_back("training.decay_steps");
  before = ModelSettings(complete.training(), before);
  const pb::Job settings = ModelSettings(complete.training(), now);
  const std::vector<std::string> dropped = DroppedSettings(before, settings);
  // To DifferingFields, a field that is left open has the schema's default. It may have been inferred
  // otherwise.
  if (saved.training().has_given_job() && DifferingFields(before, settings).empty() && dropped.empty() &&
      DroppedSettings(settings, before).empty()) {
    return changed;
  }

  const bool has_same_columns = FillIn(complete, layout != nullptr ? *layout : LayoutOf(complete), now);
  const auto add = [&](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      if (std::ranges::find(changed, path) == changed.end()) changed.push_back(path);
    }
  };
  add(ModelDifferences(complete, now));
  add(dropped);
  if (!has_same_columns && changed.empty()) changed.emplace_back("columns");
  return changed;
}

std::vector<std::string> ModelDifferences(const pb::Job& saved, const pb::Job& other) {
  const auto comparable = [&](pb::Job job) {
    CopyFreeSettings(saved.training(), saved, job);  // They decide which of the others are idle.
    PinEveryDefault(job);
    Normalize(job);
    // In order, a stream gives the same rows.
    if (!saved.input().shuffle() && saved.input().quoted_line_breaks())
      job.mutable_input()->set_quoted_line_breaks(true);
    return ModelSettings(saved.training(), job);
  };
  const pb::Job ours = comparable(saved);
  const pb::Job theirs = comparable(other);
  std::vector<std::string> paths = DifferingFields(ours, theirs);
  const auto is_of_an_optimizer = [](const std::string& path) {
    return path.find("optimizer.") != std::string::npos;
  };
  if (HaveSameOptimizers(ours, theirs)) {
    std::erase_if(paths, is_of_an_optimizer);
  } else if (std::ranges::none_of(paths, is_of_an_optimizer)) {
    paths.emplace_back("training.optimizer");
  }
  return paths;
}

pb::Job ContinuedJob(const pb::Job& saved, const pb::Job& given) {
  pb::Job job = saved;
  CopyFreeSettings(saved.training(), given, job);
  if (TakesAnEncoding(saved) && given.input().has_encoding())
    job.mutable_input()->set_encoding(given.input().encoding());
  if (given.training().has_epochs()) job.mutable_training()->set_epochs(given.training().epochs());
  if (given.training().has_train_steps())
    job.mutable_training()->set_train_steps(given.training().train_steps());
  if (!given.features().ip_ranges().empty())
    *job.mutable_features()->mutable_ip_ranges() = given.features().ip_ranges();
  PinEveryDefault(job);
  return job;
}

std::vector<Remark> IdleSettings(const pb::Job& saved, const pb::Job& given, const Layout& layout) {
  pb::Job base = saved;
  DropIdleSettings(base);
  pb::Job job = given;
  FillIn(base, layout, job);
  return DropIdleSettings(job);
}

}  // namespace tessera::engine
