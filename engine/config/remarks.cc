#include "engine/config/remarks.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/batches/holdout.h"
#include "engine/config/columns.h"
#include "engine/config/shared_tables.h"
#include "engine/features/feature_type.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

std::string DescribeLabel(const pb::Job& job) {
  const pb::Label& label = job.label();
  if (label.rates()) return "a rate from 0 to 1";
  if (job.model().loss() == pb::Model::LOGISTIC) {
    return absl::StrFormat("positive %s; negative %s", QuoteSome(ToVector(label.positive())),
                           QuoteSome(ToVector(label.negative())));
  }
  if (job.model().loss() == pb::Model::SOFTMAX)
    return absl::StrFormat("%d classes, %s", label.classes_size(), QuoteSome(ToVector(label.classes())));
  return absl::StrFormat("a number, with mean %g, stddev %g", label.mean(), label.stddev());
}

void ListColumns(const pb::Job& job, Reporter& reporter) {
  // Many columns are listed by type only.
  constexpr int kMostListed = 20;
  if (job.columns_size() > kMostListed) {
    std::vector<pb::Column::Type> types;
    for (const FeatureType* type : FeatureTypes()) types.push_back(type->type);
    std::ranges::sort(types);
    types.push_back(pb::Column::IGNORE);
    for (const pb::Column::Type type : types) {
      std::vector<std::string> names;
      for (const pb::Column& column : job.columns()) {
        if (column.type() == type) names.push_back(column.name());
      }
      if (!names.empty()) {
        reporter.Note(
            {"columns", absl::StrFormat("  %s: %s", pb::Column::Type_Name(type), QuoteSome(names))});
      }
    }
    return;
  }
  for (const pb::Column& column : job.columns()) {
    std::string text =
        absl::StrFormat("  %s: %s", Quote(column.name()), pb::Column::Type_Name(column.type()));
    if (const auto describe = TypeOf(column).describe) text += ", " + describe(column, job.features());
    if (SharesTable(column)) text += ", in the table " + Quote(column.shared_table());
    reporter.Note(
        {"tables", column.has_encoding() ? text + ", " + pb::Encoding_Name(column.encoding()) : text});
  }
}

// The guesses that a user is likeliest to want otherwise.
void RemarkOnTypes(const SampleReport& sample, Reporter& reporter) {
  if (!sample.code_columns.empty()) {
    reporter.Note(
        {"code_columns",
         "Read as categories, since their numbers look like codes (`columns.type=NUMERIC` overrides it): " +
             QuoteSome(sample.code_columns)});
  }
  if (!sample.id_columns.empty()) {
    reporter.Warn(
        {"id_columns", "ignored, since nearly every row has a value of its own (a type overrides it): " +
                           QuoteSome(sample.id_columns)});
  }
}

std::string DescribeLength(const pb::Training& training) {
  const int64_t count = training.has_epochs() ? training.epochs() : training.train_steps();
  std::string text =
      absl::StrFormat("Training: %s%s %s%s, in batches of %s", training.has_patience() ? "at most " : "",
                      FormatCount(count), training.has_epochs() ? "epoch" : "step", count == 1 ? "" : "s",
                      FormatCount(training.train_batch_size()));
  if (training.holdout() > 0)
    absl::StrAppendFormat(&text, "; holds out %g%% of the rows", 100 * training.holdout());
  if (training.holdout_by() == Holdout::kAllColumns) {
    text += ", each with its copies";
  } else if (!training.holdout_by().empty()) {
    absl::StrAppendFormat(&text, ", %s %s",
                          training.holdout_latest() ? "the latest by" : "in whole groups of",
                          Quote(training.holdout_by()));
  }
  if (training.has_patience()) {
    absl::StrAppendFormat(&text, "; stops after %d %s without gain%s", training.patience(),
                          training.has_eval_every() && !training.refit() ? "checks" : "epochs",
                          training.holdout() > 0 ? "" : " on the evaluation files");
  }
  return training.refit() ? text + "; then trains again on all rows" : text;
}

std::string DescribeRates(const pb::Job& job) {
  const pb::Training& training = job.training();
  std::vector<std::string> rates;
  for (const Part part : kParts) {
    if (!HasPart(job.model(), part)) continue;
    const pb::Optimizer optimizer = OptimizerOf(training, part);
    rates.push_back(absl::StrFormat("%s %s %g", PartName(part),
                                    absl::AsciiStrToLower(pb::Optimizer::Type_Name(optimizer.type())),
                                    optimizer.learning_rate()));
  }
  std::string text = "Rates: " + absl::StrJoin(rates, ", ");
  if (training.warmup_steps() > 0)
    text += "; warm-up over " + FormatCount(training.warmup_steps()) + " steps";
  if (Decays(training)) text += "; decay over " + FormatCount(training.decay_steps()) + " steps";
  if (training.has_plateau_factor())
    absl::StrAppendFormat(&text, "; times %g on a plateau", training.plateau_factor());
  return text;
}

}  // namespace

std::string SomePaths(const std::vector<std::string>& paths) {
  return paths.size() == 1 ? paths[0]
                           : absl::StrFormat("%s and %s more", paths[0], FormatCount(paths.size() - 1));
}

void WarnOfSome(const std::vector<Remark>& warnings, Reporter& reporter) {
  constexpr size_t kMost = 8;
  for (size_t i = 0; i < std::min(warnings.size(), kMost); ++i) reporter.Warn(warnings[i]);
  if (warnings.size() > kMost) {
    reporter.Warn({"more_warnings", absl::StrFormat("and %d more of the kind", warnings.size() - kMost)});
  }
}

void RemarkOnFiles(const ResolvedJob& resolved, Reporter& reporter) {
  std::vector<Remark> warnings;
  for (const TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    for (const std::string& remark : DescribeTitles(*files)) reporter.Note({"titles", remark});
    for (const std::string& remark : DescribeAbsentColumns(*files))
      warnings.push_back({"absent_column", remark});
    if (!files->evaluated.empty())
      reporter.Note(
          {"left_out_files", "Left out of training, as evaluation files: " + SomePaths(files->evaluated)});
    if (!files->repeated.empty())
      warnings.push_back({"repeated_file", "a file that is given twice is read once; left out: " +
                                               SomePaths(files->repeated)});
  }
  const Layout& first = resolved.train_files.layouts[0];
  const auto folder_of = [](const TextFile& file) { return file.path.substr(0, file.path.rfind('/') + 1); };
  if (const std::string folder = folder_of(resolved.train_files.files[0]);
      first.syntax != Syntax::kParquet && folder.find('=') != std::string::npos &&
      folder != folder_of(resolved.train_files.files.back())) {
    warnings.push_back({"unused_partition",
                        folder + " looks like a partition, but only for Parquet do those become columns"});
  }
  for (const auto& [name, type] : first.unreadable) {
    warnings.push_back(
        {"unused_column", absl::StrFormat("column %s is not used, since it is %s", Quote(name), type)});
  }
  std::set<std::string> known;
  for (const std::string& name : first.columns) known.insert(FoldName(name));
  for (int layout = 1; layout < std::ssize(resolved.train_files.layouts); ++layout) {
    std::vector<std::string> extra = resolved.train_files.layouts[layout].columns;
    std::erase_if(extra, [&](const std::string& name) {
      return name.empty() || IsIndexName(name) || known.contains(FoldName(name));
    });
    if (extra.empty()) continue;
    warnings.push_back(
        {"unused_column", absl::StrFormat("%s has columns that the first file lacks, which are not used: %s",
                                          resolved.train_files.FirstFileOf(layout).path, QuoteSome(extra))});
  }
  WarnOfSome(warnings, reporter);
}

void RemarkOnJob(const ResolvedJob& resolved, Reporter& reporter) {
  const pb::Job& job = resolved.job;
  reporter.Note({"sample", absl::StrFormat(
                               "Sampled %s rows; `tessera init` prints every setting that follows from them",
                               FormatCount(resolved.sample.rows))});
  reporter.Note(
      {"label", absl::StrFormat("  label %s: %s", Quote(job.label().column()), DescribeLabel(job))});
  ListColumns(job, reporter);
  RemarkOnTypes(resolved.sample, reporter);
  if (resolved.train_files.examples == nullptr) reporter.Note({"length", DescribeLength(job.training())});
  reporter.Note({"rates", DescribeRates(job)});
}

}  // namespace tessera::engine
