#include "engine/config/infer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "engine/base/text.h"
#include "engine/config/engine_settings.h"
#include "engine/config/feature_schema.h"
#include "engine/config/infer_features.h"
#include "engine/config/infer_holdout.h"
#include "engine/config/infer_label.h"
#include "engine/config/infer_reading.h"
#include "engine/config/number_ids.h"
#include "engine/config/one_class.h"
#include "engine/config/sampler.h"
#include "engine/config/shared_tables.h"
#include "engine/config/vocabularies.h"
#include "engine/data/column_index.h"
#include "engine/features/cell.h"
#include "engine/features/copied_rows.h"
#include "engine/features/integer_codes.h"
#include "engine/features/spellings.h"
#include "engine/features/statistics.h"
#include "kernels/host_memory.h"

namespace tessera::engine {
namespace {

constexpr int64_t kMostSampleCells = 1 << 21;

class Inference {
 public:
  Inference(FileSystem& file_system, const TextFiles& files, const TextFiles& eval_files,
            const IpRangeTables& ranges, RowSource row_source, pb::Job& job)
      : file_system_(file_system),
        files_(files),
        eval_files_(eval_files),
        ranges_(ranges),
        row_source_(row_source),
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
        const auto sample = std::find_if(samples_.begin(), samples_.end(),
                                         [&](const ColumnSample& each) { return each.column == column; });
        if (sample == samples_.end()) continue;  // The schema refuses it.
        crossed.members.emplace_back(name, &*sample);
        crossed_.insert(&*sample);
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
    TESSERA_RETURN_IF_ERROR(FindNumbersOfBags());
    const size_t values = (samples_.size() + kIgnoredColumnsToSearch) * rows_;
    const size_t bytes = values * sizeof(uint64_t);
    hashed_rows_.reserve(rows_);
    TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(bytes));
    for (size_t i = 0; i < samples_.size(); ++i) {
      samples_[i].values = static_cast<uint64_t*>(memory.get()) + i * rows_;
    }
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome,
                             sampler_->Pass(names_, [&](const Sampler::Row& row) { AddValues(row); }));

    report_.profile.rows = outcome.rows_in_files;
    TESSERA_RETURN_IF_ERROR(CheckPoints());
    ReconsiderTypes(outcome);
    JudgeHoldingOut();
    if (InfersWeightScale())
      job_.mutable_label()->set_weight_scale(
          weighted_rows_ > 0 ? static_cast<double>(weights_ / weighted_rows_) : 1);
    constexpr uint64_t kBytesPerRow = 96;  // Its label, and what it takes to judge one column.
    report_.rows = outcome.rows;
    report_.bytes =
        bytes + 2 * id_numbers_ * sizeof(double) + sampler_->Footprint() + kBytesPerRow * outcome.rows;
    InferFeatureSettings({samples_, crosses_, crossed_, rows_, outcome}, ranges_, row_source_, job_, report_);
    WarnOfOnePass();
    ChooseLength(report_.size, job_);
    TESSERA_RETURN_IF_ERROR(InferHoldout(
        {*sampler_, outcome, std::move(hashed_rows_), {static_cast<uint64_t*>(memory.get()), values}}, job_));
    TESSERA_ASSIGN_OR_RETURN(const uint64_t tally_bytes, DrawVocabularies(*sampler_, ranges_, job_));
    report_.bytes += tally_bytes;
    if (row_source_ == RowSource::kFiles)
      TESSERA_RETURN_IF_ERROR(CheckSeveralClasses(*sampler_, ranges_, job_));
    ChooseReading(files_, outcome, report_.size, job_);
    return report_;
  }

 private:
  // Returns false if the files turn out to need reading in another way, and so the sample must be drawn
  // again.
  absl::StatusOr<bool> InferTypesAndLabels(Sampler& sampler) {
    std::vector<TypeGuess> guesses(samples_.size());
    LabelSample labels(job_.model().loss());
    LabelNumbers label_numbers;
    constexpr int64_t kFewRows = 100;  // Enough to tell that categories are addresses.
    int64_t seen = 0;
    const char separator = job_.input().multi_separator()[0];
    TESSERA_ASSIGN_OR_RETURN(
        const Sampler::Outcome outcome, sampler.Pass(names_, [&](const Sampler::Row& row) {
          for (size_t i = 0; i < guesses.size(); ++i) {
            if (!samples_[i].column->has_type() ||
                (samples_[i].column->type() == pb::Column::CATEGORICAL && seen < kFewRows)) {
              guesses[i].Add(row.cells[i], row.delimiter, separator);
            }
          }
          labels.Add(job_.model().loss() != pb::Model::SQUARED ? LabelText(row) : row.cells.back(),
                     row.delimiter);
          label_numbers.Add(row.cells.back(), row.delimiter);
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
    if (input.shuffle() && sampler.source().has_streams() && labels.LooksSorted() &&
        !input.has_scan_streams()) {
      input.set_scan_streams(true);
      return false;
    }
    for (size_t i = 0; i < guesses.size(); ++i) {
      pb::Column& column = *samples_[i].column;
      if (guesses[i].Result() == TypeGuess::Type::kAddress)
        report_.profile.address_columns.insert(column.name());
      if (column.has_type()) continue;
      if (guesses[i].IsConstant() && !crossed_.contains(&samples_[i]) && EvalFilesLack(column.name())) {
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
                             "be one, remove units and separators",
                             Quote(names_[i]), Quote(*cell))});
      }
      constexpr std::array kTypes = {pb::Column::NUMERIC, pb::Column::CATEGORICAL, pb::Column::MULTI,
                                     pb::Column::IP};
      const pb::Column::Type type = kTypes.at(static_cast<size_t>(guesses[i].Result()));
      const bool takes_encoding =
          type == pb::Column::MULTI || (type == pb::Column::IP && column.encoding() == pb::EXACT);
      const bool is_category =
          (column.has_encoding() && !takes_encoding) || (SharesTable(column) && type != pb::Column::MULTI);
      column.set_type(is_category ? pb::Column::CATEGORICAL : type);
    }
    TESSERA_RETURN_IF_ERROR(labels.Resolve(job_));
    return true;
  }

  bool InfersWeightScale() const {
    return !job_.label().weight_column().empty() && !job_.label().has_weight_scale();
  }

  absl::Status FindNumbersOfBags() {
    std::vector<pb::Column*> open;
    for (const ColumnSample& sample : samples_) {
      const pb::Column& column = *sample.column;
      // A cross would lose those ids.
      if (column.type() == pb::Column::WEIGHTED && !column.has_transform() && column.numbers().empty() &&
          !crossed_.contains(&sample))
        open.push_back(sample.column);
    }
    TESSERA_RETURN_IF_ERROR(ChooseNumberIds(*sampler_, open));
    size_t count = 0;
    for (ColumnSample& sample : samples_) {
      for (const pb::Column::Number& number : sample.column->numbers())
        sample.id_numbers[std::string(WithoutZeroFraction(number.id()))];
      count += sample.id_numbers.size();
    }
    constexpr size_t kMostValues = 1 << 19;
    values_of_an_id_ = kMostValues / std::max<size_t>(count, 1);
    return absl::OkStatus();
  }

  bool EvalFilesLack(const std::string& name) const {
    for (int layout = 0; layout < std::ssize(eval_files_.layouts); ++layout) {
      if (ColumnIndex(eval_files_, layout).Has(name)) return false;
    }
    return !eval_files_.layouts.empty();
  }

  std::string_view CategoryText(const Sampler::Row& row, size_t cell) const {
    return row.delimiter == ';' ? WithoutZeroFractionAfterComma(row.cells[cell]) : row.cells[cell];
  }
  // Classes that the job spells out are compared as they are.
  std::string_view LabelText(const Sampler::Row& row) const {
    const auto has_comma = [](const std::string& label) { return label.find(',') != std::string::npos; };
    const bool is_spelled_out =
        std::any_of(job_.label().positive().begin(), job_.label().positive().end(), has_comma) ||
        std::any_of(job_.label().negative().begin(), job_.label().negative().end(), has_comma);
    return is_spelled_out ? row.cells.back() : CategoryText(row, row.cells.size() - 1);
  }

  // A number, or what tells its class from the others.
  double LabelOf(const Sampler::Row& row) const {
    if (job_.model().loss() != pb::Model::SQUARED) {
      return static_cast<double>(HashBytes(NormalizeLabel(LabelText(row))) >> 11);
    }
    double value = 0;
    return ParseNumber(row.cells.back(), row.delimiter, value) == NumberKind::kNumber ? value
                                                                                      : job_.label().mean();
  }

  void AddValues(const Sampler::Row& row) {
    hashed_rows_.emplace_back(0, LabelOf(row));
    for (size_t i = 0; i < samples_.size(); ++i) {
      ColumnSample& sample = samples_[i];
      const auto add_category = [&](std::string_view value) {
        const uint64_t hash = HashCategory(value);
        const bool starts_run = sample.count == 0 || sample.hashes().back() != hash;
        if (starts_run && sample.count < static_cast<size_t>(rows_)) {
          static_cast<uint64_t*>(sample.values)[sample.count++] = hash;
        }
        ++sample.ids_in_row;
        return true;
      };
      sample.ids_in_row = 0;
      if (sample.column->type() == pb::Column::MULTI) {
        const char list_separator = row.list_separators[i];
        ForEachBagValue(row.cells[i],
                        list_separator != 0 ? list_separator : job_.input().multi_separator()[0],
                        [&](std::string_view value) {
                          sample.spellings.AddBagValue(value);
                          return add_category(value);
                        });
      } else if (sample.column->type() == pb::Column::WEIGHTED) {
        for (std::string_view rest = row.cells[i]; !rest.empty();) {
          const WeightedId item = ParseWeightedId(TakeWord(rest), row.delimiter).value_or(WeightedId());
          if (const auto number = sample.id_numbers.find(WithoutZeroFraction(item.id));
              number != sample.id_numbers.end()) {
            if (item.weight == 0 || number->second.size() == values_of_an_id_) continue;
            number->second.push_back(item.weight);
            ++id_numbers_;
            continue;
          }
          sample.largest_weight = std::max(sample.largest_weight, std::abs(item.weight));
          sample.weights += std::abs(item.weight);
          sample.log_weights += SignedLog(std::abs(item.weight));
          if (item.weight != 0) add_category(item.id);
        }
      } else if (sample.column->type() == pb::Column::CATEGORICAL) {
        add_category(CategoryText(row, i));
        sample.spellings.AddCategory(row.cells[i]);
      } else if (sample.column->type() == pb::Column::IP) {
        if (const std::optional<IpAddress> address = ParseIpAddress(row.cells[i])) {
          static_cast<uint64_t*>(sample.values)[sample.count++] = Pack(*address);
        }
      } else if (double value = 0; ParseMeasure(row.cells[i], row.delimiter, value) == NumberKind::kNumber) {
        static_cast<double*>(sample.values)[sample.count++] = value;
        if (row.delimiter == ';') sample.spellings.AddNumber(row.cells[i]);
      } else if (sample.is_open) {
        static_cast<double*>(sample.values)[sample.count++] = std::numeric_limits<double>::quiet_NaN();
      }
      if (IsBag(*sample.column)) sample.bag_ids += static_cast<double>(sample.ids_in_row);
    }
    if (double weight = 0;
        InfersWeightScale() &&
        ParseNumber(row.cells[samples_.size()], row.delimiter, weight) == NumberKind::kNumber && weight > 0) {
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

  absl::Status CheckPoints() const {
    for (const ColumnSample& sample : samples_) {
      const std::string cell = sample.spellings.SuspectedThousands();
      if (!sample.is_open || cell.empty()) continue;
      return BadData(
          "in column %s, %s may be a fraction or have a point between thousands. Save the file without such "
          "points, or give the column to `columns.type=NUMERIC` if they are fractions",
          Quote(sample.column->name()), Quote(cell));
    }
    return absl::OkStatus();
  }

  void JudgeHoldingOut() {
    const auto rows = static_cast<double>(hashed_rows_.size());
    const auto like_the_first =
        static_cast<double>(std::ranges::count(hashed_rows_, hashed_rows_[0].label, &HashedRow::label));
    constexpr double kFewestOfAClass = 15;  // A fifth of them is 3.
    report_.size.has_rare_class =
        job_.model().loss() == pb::Model::LOGISTIC &&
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
  void ReconsiderTypes(const Sampler::Outcome& outcome) {
    std::vector<ColumnSample*> ids;
    for (ColumnSample& sample : samples_) {
      const pb::Column::Type type = sample.column->type();
      if (!sample.is_open || (type != pb::Column::NUMERIC && type != pb::Column::CATEGORICAL)) continue;
      const bool is_id = type == pb::Column::NUMERIC ? ReconsiderNumbers(sample) : IsRowId(sample, outcome);
      // The first rows of a file may well all differ where later ones repeat them.
      const bool is_fair_sample = job_.input().shuffle() || outcome.saw_every_row;
      if (is_id && is_fair_sample && row_source_ == RowSource::kFiles && !crossed_.contains(&sample))
        ids.push_back(&sample);
    }
    const auto is_used = [](const ColumnSample& each) { return each.column->type() != pb::Column::IGNORE; };
    if (std::ssize(ids) == std::count_if(samples_.begin(), samples_.end(), is_used)) return;
    for (const ColumnSample* sample : ids) {
      sample->column->set_type(pb::Column::IGNORE);
      report_.id_columns.push_back(sample->column->name());
    }
  }

  // Closes the gaps, and turns codes into categories. Returns whether they are row numbers.
  bool ReconsiderNumbers(ColumnSample& sample) {
    std::vector<LabelledNumber> numbers;
    numbers.reserve(sample.count);
    bool are_whole = true;
    for (size_t row = 0; row < sample.count; ++row) {
      const double value = sample.numbers()[row];
      if (std::isnan(value)) continue;
      are_whole &= value == std::floor(value);
      sample.numbers()[numbers.size()] = value;
      numbers.push_back({value, hashed_rows_[row].label});
    }
    sample.count = numbers.size();
    const auto is_flag = [](double value) { return value == 0 || value == 1; };
    if (!are_whole || std::ranges::all_of(sample.numbers(), is_flag)) return false;
    std::sort(numbers.begin(), numbers.end(), [](const LabelledNumber& a, const LabelledNumber& b) {
      return std::pair(a.value, a.label) < std::pair(b.value, b.label);
    });
    if (!AreCodes(numbers)) return AreRowNumbers(numbers, report_.profile.rows);
    sample.column->set_type(pb::Column::CATEGORICAL);
    report_.code_columns.push_back(sample.column->name());
    for (size_t i = 0; i < numbers.size(); ++i) {
      sample.hashes()[i] = HashCategory(std::to_string(static_cast<int64_t>(numbers[i].value)));
    }
    return false;
  }

  bool IsRowId(const ColumnSample& sample, const Sampler::Outcome& outcome) const {
    std::vector<uint64_t> hashes(sample.hashes().begin(), sample.hashes().end());
    std::sort(hashes.begin(), hashes.end());
    const auto distinct = static_cast<double>(std::unique(hashes.begin(), hashes.end()) - hashes.begin());
    return IsNearlyUnique(static_cast<double>(outcome.rows), distinct, report_.profile.rows);
  }

  FileSystem& file_system_;
  const TextFiles& files_;
  const TextFiles& eval_files_;
  const IpRangeTables& ranges_;
  const RowSource row_source_;
  pb::Job& job_;
  std::vector<ColumnSample> samples_;
  std::vector<std::string> names_;  // Of the samples, the weight if its scale is open, and the label.
  std::vector<CrossSample> crosses_;
  std::set<const ColumnSample*> crossed_;
  int64_t rows_ = 0;
  std::vector<HashedRow> hashed_rows_;
  size_t values_of_an_id_ = 0;
  size_t id_numbers_ = 0;
  long double weights_ = 0;
  double weighted_rows_ = 0;
  SampleReport report_;
  std::optional<Sampler> sampler_;
};

}  // namespace

absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files,
                                             const TextFiles& eval_files, const IpRangeTables& ranges,
                                             RowSource row_source, pb::Job& job) {
  return Inference(file_system, files, eval_files, ranges, row_source, job).Run();
}

}  // namespace tessera::engine
