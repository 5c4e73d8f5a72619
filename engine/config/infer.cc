#include "engine/config/infer.h"

#include <algorithm>
#include <bit>

#include "engine/base/text.h"
#include "engine/config/engine_settings.h"
#include "engine/config/feature_schema.h"
#include "engine/config/infer_features.h"
#include "engine/config/infer_holdout.h"
#include "engine/config/infer_label.h"
#include "engine/config/sampler.h"
#include "engine/config/shared_tables.h"
#include "engine/config/vocabularies.h"
#include "engine/data/column_index.h"
#include "engine/features/number_marks.h"
#include "engine/features/type_guess.h"
#include "kernels/host_memory.h"

namespace tessera::engine {
namespace {

constexpr int64_t kMostSampleCells = 1 << 21;

// Settles how training cuts its files into blocks, once the sample has been drawn.
void ChooseReading(const TextFiles& files, const Sampler::Outcome& sample, DataSize size, pb::Job& job) {
  pb::Input& input = *job.mutable_input();
  if (!input.shuffle()) {
    // One rank reads the files from end to end either way, and then a line break in a cell can do no harm.
    if (job.machine().ranks() == 1 && !input.has_quoted_line_breaks()) input.set_quoted_line_breaks(true);
    return;
  }
  // Where one window shuffles all rows, blocks add nothing but an order that depends on how long each cell
  // is.
  constexpr uint64_t kLargestBlock = 1 << 20;
  constexpr double kMostBytesPerValue = 24;
  const double encoded =
      static_cast<double>(sample.rows) * kMostBytesPerValue * (2 + size.values_per_row + job.crosses_size());
  const bool fits_window =
      sample.saw_every_row && encoded <= static_cast<double>(ParseBytes(input.shuffle_window()).value_or(0));
  const uint64_t largest = std::ranges::max_element(files.files, {}, &TextFile::extent)->extent();
  if (fits_window && !input.has_block_size() && largest > BlockSizesOf(input).block_bytes &&
      largest <= kLargestBlock)
    input.set_block_size(absl::StrFormat("%dKiB", std::bit_ceil(largest) >> 10));
}

bool HasNoMarks(std::string_view number) {
  return std::ranges::all_of(number, [](char c) { return c >= '-' && c <= '9'; });
}

class Inference {
 public:
  Inference(FileSystem& file_system, const TextFiles& files, const TextFiles& eval_files,
            const IpRangeTables& ranges, pb::Job& job)
      : file_system_(file_system),
        files_(files),
        eval_files_(eval_files),
        ranges_(ranges),
        reads_files_(files.examples == nullptr),
        job_(job) {
    for (pb::Column& column : *job.mutable_columns()) {
      if (column.type() == pb::Column::IGNORE) continue;
      std::vector<const google::protobuf::FieldDescriptor*> given;
      pb::Column::GetReflection()->ListFields(column, &given);
      samples_.push_back({.column = &column, .is_open = given.size() == 1});
      names_.push_back(column.name());
    }
    if (InfersWeightScale()) names_.push_back(job.label().weight_column());
    names_.push_back(job.label().column());
    rows_ = std::min<int64_t>(job.input().sample_rows(), kMostSampleCells / std::ssize(names_));
    // A printed job then draws the same sample, though it may ignore more columns.
    if (rows_ < job.input().sample_rows()) job.mutable_input()->set_sample_rows(static_cast<int>(rows_));
    for (const pb::Cross& cross : job.crosses()) {
      CrossSample& crossed = crosses_.emplace_back();
      for (const std::string& name : cross.columns()) {
        const pb::Column* column = CrossedColumn(job, name);
        const auto sample = std::ranges::find(samples_, column, &ColumnSample::column);
        if (sample == samples_.end()) continue;  // The schema refuses it.
        crossed.members.emplace_back(name, &*sample);
        sample->is_crossed = true;
      }
    }
  }

  absl::StatusOr<SampleReport> Run() {
    if (files_.saw_quoted_line_break && !job_.input().has_quoted_line_breaks()) {
      job_.mutable_input()->set_quoted_line_breaks(true);
    }
    // Larger blocks would give it fewer places, and another sample to a printed job.
    BlockSizes sizes = BlockSizesOf(job_.input());
    sizes.block_bytes = std::min(sizes.block_bytes, BlockSizesOf({}).block_bytes);
    for (bool settled = false; !settled;) {
      sampler_.emplace(file_system_, files_, sizes, TrainingOrderOf(job_), rows_);
      TESSERA_ASSIGN_OR_RETURN(settled, InferTypesAndLabels(*sampler_));
    }
    TESSERA_RETURN_IF_ERROR(Survey());
    const size_t values = (samples_.size() + kIgnoredColumnsToSearch) * rows_;
    const size_t bytes = values * sizeof(uint64_t);
    hashed_rows_.reserve(rows_);
    TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(bytes));
    for (size_t i = 0; i < samples_.size(); ++i) {
      samples_[i].values = static_cast<uint64_t*>(memory.get()) + i * rows_;
      samples_[i].capacity = rows_;
    }
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome,
                             sampler_->Pass(names_, [&](const Sampler::Row& row) { AddValues(row); }));

    if (!outcome.unknown_key.empty()) {
      report_.warnings.push_back(
          {"unused_column", absl::StrFormat("the key %s is not used, since no line at the start of its file "
                                            "has it; put one that has near the start of the first file",
                                            Quote(outcome.unknown_key))});
    }
    report_.profile.rows = outcome.rows_in_files;
    TESSERA_RETURN_IF_ERROR(ReconsiderTypes(outcome));
    JudgeHoldingOut();
    if (InfersWeightScale())
      job_.mutable_label()->set_weight_scale(
          weighted_rows_ > 0 ? static_cast<double>(weights_ / weighted_rows_) : 1);
    constexpr uint64_t kBytesPerRow = 96;  // Its label, and what it takes to judge one column.
    report_.rows = outcome.rows;
    report_.bytes = bytes + sampler_->Footprint() + kBytesPerRow * outcome.rows;
    for (const ColumnSample& sample : samples_) report_.bytes += sample.further_bytes;
    report_.size.rows = reads_files_ ? report_.profile.rows : 0;
    SampleTotals totals{job_.features(),
                        ranges_,
                        report_.profile,
                        report_.warnings,
                        static_cast<double>(outcome.rows),
                        static_cast<size_t>(rows_),
                        outcome.saw_every_row,
                        outcome.share_read,
                        reads_files_ ? 1.0 : 1000};
    InferFeatureSettings(samples_, crosses_, totals, job_, report_);
    WarnOfOnePass();
    ChooseLength(report_.size, job_);
    TESSERA_RETURN_IF_ERROR(InferHoldout(
        {*sampler_, outcome, std::move(hashed_rows_), {static_cast<uint64_t*>(memory.get()), values}}, job_));
    TESSERA_ASSIGN_OR_RETURN(const uint64_t tally_bytes, DrawVocabularies(*sampler_, ranges_, job_));
    report_.bytes += tally_bytes;
    if (!reads_files_) return report_;
    TESSERA_RETURN_IF_ERROR(CheckSeveralClasses(*sampler_, ranges_, job_));
    ChooseReading(files_, outcome, report_.size, job_);
    return report_;
  }

 private:
  // Returns false if the files turn out to need reading in another way, and so the sample must be drawn
  // again.
  absl::StatusOr<bool> InferTypesAndLabels(Sampler& sampler) {
    std::vector<TypeGuess> guesses;
    guesses.reserve(samples_.size());
    std::vector<std::optional<pb::Column::Type>> types(samples_.size());  // As given.
    for (const ColumnSample& sample : samples_) {
      if (sample.column->has_type()) types[guesses.size()] = sample.column->type();
      guesses.emplace_back(*sample.column);
    }
    LabelSample labels(job_);
    LabelNumbers label_numbers;
    constexpr int64_t kFewRows =
        100;  // Enough to tell that categories are addresses, and how plain numbers look.
    int64_t seen = 0;
    TESSERA_ASSIGN_OR_RETURN(
        const Sampler::Outcome outcome, sampler.Pass(names_, [&](const Sampler::Row& row) {
          const Notation notation = NotationOf(row);
          for (size_t i = 0; i < guesses.size(); ++i) {
            const bool is_settled = types[i] == pb::Column::CATEGORICAL ||
                                    (types[i] == pb::Column::NUMERIC && HasNoMarks(row.texts[i]));
            if (seen < kFewRows || !is_settled) guesses[i].Add(row.cells[i], row.texts[i], notation);
          }
          labels.Add(job_.model().loss() != pb::Model::SQUARED ? LabelText(row) : row.texts.back(),
                     row.delimiter);
          label_numbers.Add(row.texts.back(), row.delimiter);
          ++seen;
        }));
    if (outcome.rows == 0 && outcome.bad_rows.count > 0) {
      return BadData("%s", outcome.bad_rows.examples[0].Describe(file_system_, files_));
    }
    if (outcome.rows == 0) return BadData("%s has no rows to train on", files_.files[0].path);

    pb::Input& input = *job_.mutable_input();
    if (outcome.saw_quoted_line_break && !input.has_quoted_line_breaks()) {
      input.set_quoted_line_breaks(true);
      return false;
    }
    if (!job_.model().has_loss() && job_.label().positive().empty() && job_.label().negative().empty() &&
        job_.training().best_metric() != pb::Training::AUC && label_numbers.AreAmounts()) {
      if (label_numbers.MayBeClasses()) {
        report_.warnings.push_back(
            {"label_as_number",
             absl::StrFormat("the label %s is predicted as a number. If its values are classes, give "
                             "`model.loss=softmax`; `model.loss=squared` ends this warning",
                             Quote(job_.label().column()))});
      }
      job_.mutable_model()->set_loss(pb::Model::SQUARED);
      return false;
    }
    if (job_.model().has_loss() && job_.model().loss() == pb::Model::LOGISTIC && !job_.label().has_rates() &&
        job_.label().positive().empty() && job_.label().negative().empty() && label_numbers.AreRates()) {
      job_.mutable_label()->set_rates(true);
      return false;
    }
    if (input.shuffle() && sampler.source().has_streams() && labels.LooksSorted() &&
        !input.has_scan_streams()) {
      input.set_scan_streams(true);
      return false;
    }
    if (input.shuffle() && sampler.source().has_streams())
      input.set_parallel_streams(sampler.source().most_lanes());
    for (size_t i = 0; i < guesses.size(); ++i) {
      pb::Column& column = *samples_[i].column;
      if (guesses[i].Result() == pb::Column::IP) report_.profile.address_columns.insert(column.name());
      if (column.has_type()) {
        if (!IsBag(column) || !input.has_multi_separator())
          TESSERA_RETURN_IF_ERROR(guesses[i].Settle(job_.features(), column));
        continue;
      }
      if (guesses[i].IsConstant() && !samples_[i].is_crossed && EvalFilesLack(column.name())) {
        report_.warnings.push_back(
            {"unused_column",
             absl::StrFormat("column %s is ignored, since it has only one value in the sample and the "
                             "evaluation files lack it",
                             Quote(names_[i]))});
        column.Clear();
        column.set_name(names_[i]);
        column.set_type(pb::Column::IGNORE);
        continue;
      }
      if (const std::optional<std::string> cell = guesses[i].SuspectedNumber()) {
        report_.warnings.push_back(
            {"number_as_category",
             absl::StrFormat("column %s is read as categories, since %s is not a plain number; if it should "
                             "be one, give all its cells the same unit and marks",
                             Quote(names_[i]), Quote(*cell))});
      }
      column.set_type(TypeFor(column, guesses[i].Result()));
      TESSERA_RETURN_IF_ERROR(guesses[i].Settle(job_.features(), column));
    }
    TESSERA_RETURN_IF_ERROR(labels.Resolve(job_));
    return true;
  }

  // The type that the cells suggest, where the files and the column's settings allow it.
  pb::Column::Type TypeFor(const pb::Column& column, pb::Column::Type guess) {
    const absl::StatusOr<int> cell = first_columns_.Find(column.name());
    const ColumnKind kind = cell.ok() ? files_.layouts[0].KindOf(*cell) : ColumnKind::kPlain;
    const bool has_table = column.has_encoding() || SharesTable(column) || column.has_hash_buckets() ||
                           column.has_identity_rows();
    const bool is_vector = guess == pb::Column::VECTOR && !has_table;
    if (kind == ColumnKind::kList) return is_vector ? guess : pb::Column::MULTI;
    if (kind == ColumnKind::kVector) return is_vector ? guess : pb::Column::WEIGHTED;
    const bool is_bag =
        guess == pb::Column::MULTI || guess == pb::Column::WEIGHTED || guess == pb::Column::TEXT;
    const bool takes_encoding = is_bag || (guess == pb::Column::IP && column.encoding() == pb::EXACT);
    return (column.has_encoding() && !takes_encoding) || (SharesTable(column) && !is_bag)
               ? pb::Column::CATEGORICAL
               : guess;
  }

  bool InfersWeightScale() const {
    return !job_.label().weight_column().empty() && !job_.label().has_weight_scale();
  }

  Notation NotationOf(const Sampler::Row& row) const {
    return {.delimiter = row.delimiter,
            .multi_separator = job_.input().multi_separator()[0],
            .folds = job_.features().fold_spellings(),
            .is_plain = row.source.is_plain};
  }

  absl::Status Survey() {
    const auto pass = [&](std::span<const std::string> columns, auto visit) -> absl::StatusOr<double> {
      TESSERA_ASSIGN_OR_RETURN(
          const Sampler::Outcome outcome,
          sampler_->Pass(columns, [&](const Sampler::Row& row) { visit(row.cells, NotationOf(row)); }));
      return static_cast<double>(outcome.rows);
    };
    for (const FeatureType* type : FeatureTypes()) {
      std::vector<ColumnSample*> own;
      for (ColumnSample& sample : samples_) {
        if (&TypeOf(*sample.column) == type) own.push_back(&sample);
      }
      if (type->survey != nullptr) TESSERA_RETURN_IF_ERROR(type->survey(own, job_.features(), pass));
    }
    return absl::OkStatus();
  }

  bool EvalFilesLack(const std::string& name) const {
    for (int layout = 0; layout < std::ssize(eval_files_.layouts); ++layout) {
      if (ColumnIndex(eval_files_, layout).Has(name)) return false;
    }
    return !eval_files_.layouts.empty();
  }

  // Classes that the job spells out are compared as they are.
  std::string_view LabelText(const Sampler::Row& row) const {
    const auto has_comma = [](const std::string& label) { return label.find(',') != std::string::npos; };
    const bool is_spelled_out = std::ranges::any_of(job_.label().positive(), has_comma) ||
                                std::ranges::any_of(job_.label().negative(), has_comma);
    return is_spelled_out ? row.texts.back() : Notation{row.delimiter}.CategoryOf(row.texts.back()).text();
  }

  // A number, or what tells its class from the others.
  double LabelOf(const Sampler::Row& row) const {
    if (job_.model().loss() != pb::Model::SQUARED && !job_.label().rates()) {
      return static_cast<double>(HashBytes(NormalizeLabel(LabelText(row))) >> 11);
    }
    double value = 0;
    return ParseAmount(row.texts.back(), row.delimiter, value) == NumberKind::kNumber ? value
                                                                                      : job_.label().mean();
  }

  void AddValues(const Sampler::Row& row) {
    hashed_rows_.emplace_back(0, LabelOf(row));
    const Notation notation = NotationOf(row);
    for (size_t i = 0; i < samples_.size(); ++i) {
      ColumnSample& sample = samples_[i];
      const FeatureType& type = TypeOf(*sample.column);
      sample.ids_in_row = 0;
      if (type.observe != nullptr) type.observe(row.cells[i], notation, sample);
      if (type.is_bag) sample.bag_ids += static_cast<double>(sample.ids_in_row);
    }
    if (double weight = 0;
        InfersWeightScale() &&
        ParseAmount(row.cells[samples_.size()], row.delimiter, weight) == NumberKind::kNumber && weight > 0) {
      weights_ += weight;
      ++weighted_rows_;
    }
    for (CrossSample& cross : crosses_) {
      double combinations = 1;
      for (const auto& [name, member] : cross.members) {
        if (IsBag(*member->column)) combinations *= static_cast<double>(member->ids_in_row);
      }
      cross.combinations += combinations;
    }
  }

  void JudgeHoldingOut() {
    const auto rows = static_cast<double>(hashed_rows_.size());
    const auto like_the_first =
        static_cast<double>(std::ranges::count(hashed_rows_, hashed_rows_[0].label, &HashedRow::label));
    constexpr double kFewestOfAClass = 15;  // A fifth of them is 3.
    report_.size.has_rare_class =
        job_.model().loss() == pb::Model::LOGISTIC && !job_.label().rates() &&
        std::min(like_the_first, rows - like_the_first) * std::max(1.0, report_.profile.rows / rows) <
            kFewestOfAClass;
  }

  void WarnOfOnePass() {
    const DataSize& size = report_.size;
    if (FindsItsLength(job_, size) || !FindsItsLength(job_, {size.rows, size.values_per_row})) return;
    report_.warnings.push_back(
        {"one_class",
         "one class has very few rows, so held-out rows cannot tell how long to train. It makes one pass; "
         "give `training.epochs`, or `training.patience` and `input.eval_files`"});
  }

  // Looks among the open columns for numbers that are codes, and for ids of the rows, which can only be
  // learned by heart.
  absl::Status ReconsiderTypes(const Sampler::Outcome& outcome) {
    std::vector<ColumnSample*> ids;
    for (ColumnSample& sample : samples_) {
      const FeatureType& type = TypeOf(*sample.column);
      if (!sample.is_open || type.reconsider == nullptr) continue;
      TESSERA_ASSIGN_OR_RETURN(const bool is_id, type.reconsider(sample, hashed_rows_, report_.profile.rows));
      if (sample.column->type() != type.type) report_.code_columns.push_back(sample.column->name());
      // The first rows of a file may well all differ where later ones repeat them.
      const bool is_fair_sample = job_.input().shuffle() || outcome.saw_every_row;
      if (is_id && is_fair_sample && reads_files_ && !sample.is_crossed) ids.push_back(&sample);
    }
    const auto is_used = [](const ColumnSample& each) { return each.column->type() != pb::Column::IGNORE; };
    if (std::ssize(ids) == std::count_if(samples_.begin(), samples_.end(), is_used)) ids.clear();
    for (const ColumnSample* sample : ids) {
      sample->column->set_type(pb::Column::IGNORE);
      report_.id_columns.push_back(sample->column->name());
    }
    return absl::OkStatus();
  }

  FileSystem& file_system_;
  const TextFiles& files_;
  const TextFiles& eval_files_;
  const IpRangeTables& ranges_;
  const bool reads_files_;
  pb::Job& job_;
  ColumnIndex first_columns_{files_, 0};
  std::vector<ColumnSample> samples_;
  std::vector<std::string> names_;  // Of the samples, the weight if its scale is open, and the label.
  std::vector<CrossSample> crosses_;
  int64_t rows_ = 0;
  std::vector<HashedRow> hashed_rows_;
  long double weights_ = 0;
  double weighted_rows_ = 0;
  SampleReport report_;
  std::optional<Sampler> sampler_;
};

}  // namespace

absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files,
                                             const TextFiles& eval_files, const IpRangeTables& ranges,
                                             pb::Job& job) {
  return Inference(file_system, files, eval_files, ranges, job).Run();
}

}  // namespace tessera::engine
