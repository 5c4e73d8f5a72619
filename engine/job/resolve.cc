#include "engine/job/resolve.h"

#include <algorithm>
#include <set>

#include "engine/base/text.h"
#include "engine/data/pipe.h"
#include "engine/data/text_encoding.h"
#include "engine/job/columns.h"
#include "engine/job/feature_schema.h"
#include "engine/job/idle_settings.h"
#include "engine/job/input_files.h"
#include "engine/job/job_fields.h"
#include "engine/job/same_job.h"
#include "engine/job/settings.h"
#include "engine/job/shared_tables.h"
#include "engine/job/validate.h"

namespace tessera::engine {
namespace {

std::vector<std::string> ToVector(const google::protobuf::RepeatedPtrField<std::string>& list) {
  return {list.begin(), list.end()};
}

void WarnOfSome(const std::vector<std::string>& warnings, Reporter& reporter) {
  constexpr size_t kMost = 8;
  for (size_t i = 0; i < std::min(warnings.size(), kMost); ++i) reporter.Warn(warnings[i]);
  if (warnings.size() > kMost) {
    reporter.Warn(absl::StrFormat("and %d more of the kind", warnings.size() - kMost));
  }
}

absl::Status InspectJobFiles(const Rank& rank, const BaseJob* warm_start, Pipes& pipes,
                             ResolvedJob& resolved) {
  pb::Job& job = resolved.job;
  const std::vector<std::string> patterns = ToVector(job.input().train_files());
  if (patterns.empty()) return BadJob("there is nothing to train on; give --train-files");
  TextOptions options = TextOptionsOf(job);
  options.finds_fields = warm_start == nullptr;
  for (const pb::Column& column :
       (warm_start != nullptr ? warm_start->job : pb::Job::default_instance()).columns()) {
    options.expected_names.push_back(column.name());
  }
  TESSERA_ASSIGN_OR_RETURN(resolved.train_files,
                           InspectInput(rank, job, patterns, options, Passes::kSeveral, pipes));
  if (resolved.train_files.files.empty()) return BadData("%s is empty", NameOfPipe(patterns[0]));
  if (resolved.train_files.looks_like_criteo && !job.input().has_format() &&
      job.input().column_names().empty()) {
    job.mutable_input()->set_format(pb::Input::CRITEO);
    return InspectJobFiles(rank, warm_start, pipes, resolved);
  }
  options.finds_fields = false;
  if (const Layout& first = resolved.train_files.layouts[0]; first.syntax == Syntax::kLibffm) {
    options.expected_names = first.columns;
  }
  TESSERA_ASSIGN_OR_RETURN(resolved.eval_files, InspectInput(rank, job, ToVector(job.input().eval_files()),
                                                             options, Passes::kSeveral, pipes));
  if (!job.input().eval_files().empty() && resolved.eval_files.files.empty()) {
    return BadData("%s is empty", NameOfPipe(job.input().eval_files(0)));
  }
  // Parquet needs no flag, and the saved model should read text as well.
  if (job.input().format() == pb::Input::PARQUET) job.mutable_input()->clear_format();
  return absl::OkStatus();
}

absl::Status SelectNeededColumns(FileSystem& file_system, ResolvedJob& resolved) {
  const pb::Label& label = resolved.job.label();
  for (TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    TESSERA_RETURN_IF_ERROR(
        SelectJobColumns(file_system, resolved.job, {label.column(), label.weight_column()}, *files));
  }
  return absl::OkStatus();
}

// Returns the most memory that it took.
absl::StatusOr<uint64_t> ReadRangesOnFirstRank(const Rank& rank, ResolvedJob& resolved) {
  uint64_t bytes = 0;
  if (!resolved.ip_ranges.empty()) return bytes;  // They are inherited.
  for (const std::string& path : resolved.job.features().ip_ranges()) {
    TESSERA_ASSIGN_OR_RETURN(
        const IpRanges::Compiled compiled,
        rank.is_first() ? IpRanges::Compile(rank.file_system, path) : IpRanges::Compiled());
    TESSERA_ASSIGN_OR_RETURN(std::string stored, rank.peers.Broadcast(compiled.stored));
    resolved.ip_ranges.push_back(IpRanges::FromStored(std::move(stored)));
    bytes = std::max(bytes, compiled.peak_bytes);
  }
  return bytes;
}

absl::Status InferOnFirstRank(const Rank& rank, RowSource row_source, ResolvedJob& resolved) {
  TESSERA_ASSIGN_OR_RETURN(const uint64_t range_bytes, ReadRangesOnFirstRank(rank, resolved));
  if (rank.is_first()) {
    TESSERA_ASSIGN_OR_RETURN(resolved.sample,
                             InferFromSample(rank.file_system, resolved.train_files, resolved.eval_files,
                                             resolved.ip_ranges, row_source, resolved.job));
    resolved.sample.bytes = std::max(resolved.sample.bytes, range_bytes);
    ChooseLength(resolved.sample.size, resolved.job);
    TESSERA_RETURN_IF_ERROR(ChooseDecaySteps(resolved.sample.size, *resolved.job.mutable_training()));
    ChooseRates(resolved.sample.size, resolved.job);
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<double> rows,
                           rank.peers.AllGatherValues(resolved.sample.profile.rows));
  resolved.sample.profile.rows = rows[0];
  TESSERA_ASSIGN_OR_RETURN(const std::string inferred,
                           rank.peers.Broadcast(resolved.job.SerializeAsString()));
  const pb::Machine own_machine = resolved.job.machine();
  if (!resolved.job.ParseFromString(inferred)) return RunFailure("the first rank's job is garbled");
  *resolved.job.mutable_machine() = own_machine;
  return absl::OkStatus();
}

// A new job takes the latest rules. But a job that `init` printed before there were versions of them, which
// is told by settings that it always prints and people do not write, still means the same model.
void PinRules(pb::Job& job) {
  const bool is_printed =
      job.model().has_initial_bias() && job.input().has_sample_rows() && job.input().has_block_size();
  if (!job.has_defaults_version()) job.set_defaults_version(is_printed ? 1 : kLatestDefaults);
  if (!job.input().has_normalize_text()) job.mutable_input()->set_normalize_text(true);
  if (!job.model().has_caseless_seeds()) job.mutable_model()->set_caseless_seeds(job.defaults_version() >= 2);
}

// A default that changes in a later release must not change what a saved job means.
void PinEveryDefault(pb::Job& job) {
  pb::Model& model = *job.mutable_model();
  const std::vector<int> hidden = HiddenLayers(model);
  pb::Training& training = *job.mutable_training();
  for (google::protobuf::Message* message : std::initializer_list<google::protobuf::Message*>{
           &job, job.mutable_input(), job.mutable_label(), job.mutable_features(), &model, &training,
           training.mutable_optimizer()}) {
    PinDefaults(*message);
  }
  model.mutable_hidden()->Assign(hidden.begin(), hidden.end());
  model.clear_num_layers();
  model.clear_first_layer_size();
  model.clear_scale_factor();
  for (const Part part : kParts) {
    if (!training.optimizer().has_learning_rate()) {
      OwnOptimizer(training, part).set_learning_rate(OptimizerOf(training, part).learning_rate());
    }
  }
  DropIdleSettings(job);
}

void RemarkOnFiles(const ResolvedJob& resolved, Reporter& reporter) {
  for (const TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    for (const std::string& remark : DescribeTitles(*files)) reporter.Note(remark);
  }
  std::vector<std::string> warnings;
  std::set<std::string> trained_on;
  for (const TextFile& file : resolved.train_files.files) {
    if (!trained_on.insert(file.identity).second) {
      warnings.push_back(file.path + " is given twice, so its rows count twice");
    }
  }
  for (const TextFile& file : resolved.eval_files.files) {
    if (trained_on.contains(file.identity)) {
      warnings.push_back(file.path + " is both trained on and evaluated, which flatters the metrics");
    }
  }
  const Layout& first = resolved.train_files.layouts[0];
  const auto folder_of = [](const TextFile& file) { return file.path.substr(0, file.path.rfind('/') + 1); };
  if (const std::string folder = folder_of(resolved.train_files.files[0]);
      first.syntax != Syntax::kParquet && folder.find('=') != std::string::npos &&
      folder != folder_of(resolved.train_files.files.back())) {
    warnings.push_back(folder + " looks like a partition, but only for Parquet do those become columns");
  }
  for (const auto& [name, type] : first.unreadable) {
    warnings.push_back(absl::StrFormat("column %s is not used, since it is %s", Quote(name), type));
  }
  std::set<std::string> known;
  for (const std::string& name : first.columns) known.insert(FoldName(name));
  for (int layout = 1; layout < std::ssize(resolved.train_files.layouts); ++layout) {
    std::vector<std::string> extra = resolved.train_files.layouts[layout].columns;
    std::erase_if(extra, [&](const std::string& name) {
      return name.empty() || IsIndexName(name) || known.contains(FoldName(name));
    });
    if (extra.empty()) continue;
    warnings.push_back(absl::StrFormat("%s has columns that the first file lacks, which are not used: %s",
                                       resolved.train_files.FirstFileOf(layout).path, QuoteSome(extra)));
  }
  WarnOfSome(warnings, reporter);
}

void RemarkOnColumns(const ResolvedJob& resolved, Reporter& reporter) {
  const pb::Job& job = resolved.job;
  reporter.Note(absl::StrFormat("Sampled %s rows; `tessera init` prints every setting that follows from them",
                                FormatCount(resolved.sample.rows)));
  if (job.model().loss() == pb::Model::LOGISTIC) {
    reporter.Note(absl::StrFormat("  label %s: positive %s; negative %s", Quote(job.label().column()),
                                  QuoteSome(ToVector(job.label().positive())),
                                  QuoteSome(ToVector(job.label().negative()))));
  } else if (job.model().loss() == pb::Model::SOFTMAX) {
    reporter.Note(absl::StrFormat("  label %s: %d classes, %s", Quote(job.label().column()),
                                  job.label().classes_size(), QuoteSome(ToVector(job.label().classes()))));
  } else {
    reporter.Note(absl::StrFormat("  label %s: a number, with mean %g, stddev %g",
                                  Quote(job.label().column()), job.label().mean(), job.label().stddev()));
  }
  // Many columns are listed by type only.
  constexpr int kMostListed = 20;
  if (job.columns_size() > kMostListed) {
    for (const auto type : {pb::Column::NUMERIC, pb::Column::CATEGORICAL, pb::Column::MULTI,
                            pb::Column::WEIGHTED, pb::Column::IP, pb::Column::IGNORE}) {
      std::vector<std::string> names;
      for (const pb::Column& column : job.columns()) {
        if (column.type() == type) names.push_back(column.name());
      }
      if (!names.empty()) {
        reporter.Note(absl::StrFormat("  %s: %s", pb::Column::Type_Name(type), QuoteSome(names)));
      }
    }
    return;
  }
  for (const pb::Column& column : job.columns()) {
    std::string text =
        absl::StrFormat("  %s: %s", Quote(column.name()), pb::Column::Type_Name(column.type()));
    if (column.type() == pb::Column::NUMERIC) {
      absl::StrAppendFormat(&text, ", %smean %.4g, stddev %.4g, %d bins",
                            column.transform() == pb::Column::LOG ? "log, " : "", column.mean(),
                            column.stddev(), column.bins() > 0 ? column.bin_boundaries_size() + 1 : 0);
    } else if (column.type() == pb::Column::IP) {
      absl::StrAppendFormat(&text, ", %s%s", pb::IpEncoding_Name(IpEncodingOf(column, job.features())),
                            column.ipv6() ? ", with IPv6" : "");
    } else if (column.encoding() == pb::EXACT) {
      text += ", up to " + FormatCount(column.capacity()) + " rows";
    } else if (column.has_identity_rows()) {
      text += ", ids below " + FormatCount(column.identity_rows());
    } else if (column.type() != pb::Column::IGNORE) {
      text += ", " +
              FormatCount(column.has_hash_buckets() ? column.hash_buckets() : job.features().hash_buckets()) +
              " buckets";
    }
    if (column.type() == pb::Column::WEIGHTED && column.transform() == pb::Column::LOG)
      text += ", log of the weights";
    if (SharesTable(column)) text += ", in the table " + Quote(column.shared_table());
    reporter.Note(column.has_encoding() ? text + ", " + pb::Encoding_Name(column.encoding()) : text);
  }
}

// The guesses that a user is likeliest to want otherwise.
void RemarkOnTypes(const SampleReport& sample, Reporter& reporter) {
  if (!sample.code_columns.empty()) {
    reporter.Note("Read as categories, since their numbers look like codes (--numeric overrides it): " +
                  QuoteSome(sample.code_columns));
  }
  if (!sample.id_columns.empty()) {
    reporter.Warn("ignored, since nearly every row has a value of its own (a type overrides it): " +
                  QuoteSome(sample.id_columns));
  }
}

}  // namespace

absl::StatusOr<ResolvedJob> ResolveJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       RowSource row_source) {
  Reporter& reporter = rank.reporter;
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  TESSERA_RETURN_IF_ERROR(CheckSameJob(rank, job));
  ResolvedJob resolved{std::move(job)};
  if (warm_start != nullptr) {
    if (resolved.job.features().ip_ranges().empty()) resolved.ip_ranges = warm_start->ip_ranges;
    InheritSettings(*warm_start, resolved.job);
  }
  PinRules(resolved.job);
  Pipes pipes;
  TESSERA_RETURN_IF_ERROR(InspectJobFiles(rank, warm_start, pipes, resolved));
  TESSERA_RETURN_IF_ERROR(CheckSameFiles(rank, resolved.train_files));
  TESSERA_RETURN_IF_ERROR(CheckSameFiles(rank, resolved.eval_files));
  const TextFiles& files = resolved.train_files;
  TESSERA_RETURN_IF_ERROR(ExpandColumns(files.layouts[0], files.files[0].path, resolved.job));
  if (warm_start != nullptr) {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> unused,
                             InheritColumns(*warm_start, resolved.job));
    if (!unused.empty())
      reporter.Warn(absl::StrFormat("%s lacks these columns, so they are not used: %s", warm_start->source,
                                    QuoteSome(unused)));
  }
  WarnOfSome(SpreadSharedSettings(resolved.job), reporter);
  TESSERA_RETURN_IF_ERROR(ValidateJob(resolved.job));  // Entries that are fine alone may clash when merged.
  RemarkOnFiles(resolved, reporter);
  TESSERA_RETURN_IF_ERROR(SelectNeededColumns(rank.file_system, resolved));
  TESSERA_RETURN_IF_ERROR(InferOnFirstRank(rank, row_source, resolved));
  TESSERA_RETURN_IF_ERROR(SelectNeededColumns(rank.file_system, resolved));  // It may have ignored more.

  WarnOfSome(resolved.sample.warnings, reporter);
  WarnOfSome(DropIdleSettings(resolved.job), reporter);
  PinEveryDefault(resolved.job);
  resolved.ip_ranges.resize(resolved.job.features().ip_ranges_size());
  if (warm_start != nullptr && !warm_start->is_resumed)
    TESSERA_RETURN_IF_ERROR(CheckSameModel(*warm_start, resolved.job, resolved.ip_ranges));
  RemarkOnColumns(resolved, reporter);
  RemarkOnTypes(resolved.sample, reporter);
  if (row_source == RowSource::kFiles) reporter.Note(DescribeLength(resolved.job.training()));
  reporter.Note(DescribeRates(resolved.job));
  return resolved;
}

}  // namespace tessera::engine
