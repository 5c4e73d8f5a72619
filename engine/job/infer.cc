#include "engine/job/infer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include <limits>
#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/features/cell.h"
#include "engine/features/integer_codes.h"
#include "engine/features/sampler.h"
#include "engine/features/spellings.h"
#include "engine/features/statistics.h"
#include "engine/job/feature_schema.h"
#include "engine/job/infer_label.h"
#include "engine/job/settings.h"
#include "engine/job/shared_tables.h"
#include "kernels/host_memory.h"

namespace tessera::engine {
namespace {

constexpr int64_t kMostSampleCells = 1 << 21;

// The sampled values of one column: numbers, packed addresses, or a hash for each run of equal categories.
struct ColumnSample {
  pb::Column* column = nullptr;
  bool is_open = false;    // Whether the job gives only its name. Its numbers then have a NaN for each gap.
  void* values = nullptr;  // Room for a value from each row.
  size_t count = 0;
  uint64_t ids_in_row = 1;
  double bag_ids = 0;
  double largest_weight = 0;
  double weights = 0;  // The sum of their sizes, and of their logs.
  double log_weights = 0;
  uint64_t distinct = 0;  // A generous estimate, for the whole column.
  std::vector<AddressPart> address_parts;
  Spellings spellings;

  std::span<double> numbers() const { return {static_cast<double*>(values), count}; }
  std::span<uint64_t> hashes() const { return {static_cast<uint64_t*>(values), count}; }
};

// Tells a label that is an amount from one that is a class.
class LabelNumbers {
 public:
  void Add(std::string_view cell, char delimiter) {
    double value = 0;
    const NumberKind kind = ParseNumber(cell, delimiter, value);
    words_ += static_cast<int>(kind == NumberKind::kInvalid);
    if (kind != NumberKind::kNumber) return;
    ++numbers_;
    others_ += static_cast<int>(value != 0 && std::abs(value) != 1);
    if (distinct_.size() <= kMostClasses) distinct_.insert(value);
  }
  // A few strays among zeros and ones are mistakes, which the reader should report.
  bool AreAmounts() const {
    return distinct_.size() > kMostClasses && 20 * others_ > numbers_ && 10 * words_ < numbers_;
  }

 private:
  static constexpr size_t kMostClasses = 20;

  std::set<double> distinct_;
  int64_t numbers_ = 0;
  int64_t others_ = 0;
  int64_t words_ = 0;
};

// IPv6 keeps its network half, and IPv4 takes the place of a network that is reserved.
uint64_t Pack(IpAddress address) { return static_cast<uint64_t>(address.bits >> (address.is_v4() ? 0 : 64)); }
IpAddress Unpack(uint64_t packed) {
  return IpAddress{packed}.is_v4() ? IpAddress{packed} : IpAddress{__uint128_t{packed} << 64};
}

// Room for several times the `likely` values, since an eviction loses what was learned; but data of `ids` has
// no more than those.
template <typename Settings>
void SizeExactTable(Settings& own, double likely, double ids) {
  if (own.encoding() != pb::EXACT || own.has_capacity()) return;
  const double wanted = std::clamp<double>(std::min(4 * likely, 1.25 * ids), 4096, 1 << 28);
  own.set_capacity(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
}

// Sizes a hashed column or cross that may have `distinct` values. `hashes` are those that the sample has, if
// known.
template <typename Settings>
void SizeTables(Settings& own, const pb::FeatureDefaults& defaults, uint64_t distinct,
                std::span<const uint64_t> hashes) {
  const auto values = static_cast<int64_t>(std::min<uint64_t>(distinct, 1 << 20));
  if (own.encoding() == pb::EXACT || own.has_hash_buckets() || defaults.has_hash_buckets()) return;
  if (own.encoding() == pb::QUOTIENT_REMAINDER) {
    own.set_hash_buckets(1024 * values);
  } else if (own.encoding() == pb::MULTI_HASH) {
    own.set_hash_buckets(std::max<int64_t>(256, values / 4));
  } else {
    own.set_hash_buckets(static_cast<int64_t>(LeastCollidingBuckets(hashes, BucketsFor(distinct))));
  }
}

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
      samples_.push_back({.column = &column, .is_open = job.defaults_version() >= 2 && given.size() == 1});
      names_.push_back(column.name());
    }
    names_.push_back(job.label().column());
    rows_ = std::min<int64_t>(job.input().sample_rows(), kMostSampleCells / std::ssize(names_));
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
    for (bool settled = false; !settled;) {
      sampler_.emplace(file_system_, files_, BlockSizesOf(job_.input()), TrainingOrderOf(job_), rows_);
      TESSERA_ASSIGN_OR_RETURN(settled, InferTypesAndLabels(*sampler_));
    }
    const size_t bytes = (samples_.size() * rows_ + 1) * sizeof(uint64_t);
    labels_.reserve(rows_);
    TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(bytes));
    for (size_t i = 0; i < samples_.size(); ++i) {
      samples_[i].values = static_cast<uint64_t*>(memory.get()) + i * rows_;
    }
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome,
                             sampler_->Pass(names_, [&](const Sampler::Row& row) { AddValues(row); }));

    profile_.rows = outcome.rows_in_files;
    ReconsiderTypes(outcome);
    size_ = {row_source_ == RowSource::kFiles ? profile_.rows : 0, ValuesPerRow(outcome.rows)};
    const size_t shared_bytes = SizeSharedTables(outcome);
    for (ColumnSample& sample : samples_) {
      if (sample.column->type() == pb::Column::NUMERIC) {
        ResolveNumbers(sample, outcome.rows);
      } else if (sample.column->type() == pb::Column::IP) {
        ResolveAddresses(sample, outcome);
      } else if (sample.column->type() != pb::Column::IGNORE) {
        ResolveCategories(sample, outcome);
      }
    }
    for (int i = 0; i < job_.crosses_size(); ++i)
      ResolveCross(*job_.mutable_crosses(i), crosses_[i], outcome.rows);
    if (!job_.input().has_planned_ids_per_row()) {
      constexpr double kMargin = 1.25;
      const double planned = std::ceil(kMargin * bag_ids_ / static_cast<double>(outcome.rows));
      if (planned > 0) {
        job_.mutable_input()->set_planned_ids_per_row(
            static_cast<int>(std::min<double>(planned, job_.input().max_ids_per_row())));
      }
    }
    constexpr uint64_t kBytesPerRow = 96;  // Its label, and what it takes to judge one column.
    return SampleReport{
        outcome.rows, bytes + shared_bytes + sampler_->Footprint() + kBytesPerRow * outcome.rows,
        warnings_,    profile_,
        size_,        code_columns_,
        id_columns_};
  }

 private:
  struct CrossSample {
    std::vector<std::pair<std::string, const ColumnSample*>> members;
    double combinations = 0;  // Of the values of its bags, in all sampled rows.
  };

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
    if (job_.defaults_version() >= 2 && !job_.model().has_loss() && job_.label().positive().empty() &&
        job_.label().negative().empty() && label_numbers.AreAmounts()) {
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
      if (guesses[i].Result() == TypeGuess::Type::kAddress) profile_.address_columns.insert(column.name());
      if (column.has_type()) continue;
      if (guesses[i].IsConstant() && !crossed_.contains(&samples_[i]) && EvalFilesLack(column.name())) {
        warnings_.push_back(
            absl::StrFormat("column %s is ignored, since it has only one value in the sample and the "
                            "evaluation files lack it",
                            Quote(names_[i])));
        column.Clear();
        column.set_name(names_[i]);
        column.set_type(pb::Column::IGNORE);
        continue;
      }
      if (const std::optional<std::string> cell = guesses[i].SuspectedNumber()) {
        warnings_.push_back(
            absl::StrFormat("column %s is read as categories, since %s is not a plain number; if it should "
                            "be one, remove units and separators",
                            Quote(names_[i]), Quote(*cell)));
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

  bool EvalFilesLack(const std::string& name) const {
    for (int layout = 0; layout < std::ssize(eval_files_.layouts); ++layout) {
      if (ColumnIndex(eval_files_, layout).Has(name)) return false;
    }
    return !eval_files_.layouts.empty();
  }

  std::string_view CategoryText(const Sampler::Row& row, size_t cell) const {
    const bool has_decimal_commas = row.delimiter == ';' && job_.input().normalize_text();
    return has_decimal_commas ? WithoutZeroFractionAfterComma(row.cells[cell]) : row.cells[cell];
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
    labels_.push_back(LabelOf(row));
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
      } else if (double value = 0; ParseNumber(row.cells[i], row.delimiter, value) == NumberKind::kNumber) {
        static_cast<double*>(sample.values)[sample.count++] = value;
        if (row.delimiter == ';') sample.spellings.AddNumber(row.cells[i]);
      } else if (sample.is_open) {
        static_cast<double*>(sample.values)[sample.count++] = std::numeric_limits<double>::quiet_NaN();
      }
      if (IsBag(*sample.column)) sample.bag_ids += static_cast<double>(sample.ids_in_row);
    }
    for (CrossSample& cross : crosses_) {
      double combinations = 1;
      for (const auto& [name, member] : cross.members) {
        if (IsBag(*member->column)) combinations *= static_cast<double>(member->ids_in_row);
      }
      cross.combinations += combinations;
    }
  }

  // Looks among the open columns for numbers that are codes, and for ids of the rows, which can only be
  // learned by heart.
  void ReconsiderTypes(const Sampler::Outcome& outcome) {
    std::vector<ColumnSample*> ids;
    for (ColumnSample& sample : samples_) {
      const pb::Column::Type type = sample.column->type();
      if (!sample.is_open || (type != pb::Column::NUMERIC && type != pb::Column::CATEGORICAL)) continue;
      const bool is_id = type == pb::Column::NUMERIC ? ReconsiderNumbers(sample) : IsRowId(sample, outcome);
      if (is_id && row_source_ == RowSource::kFiles && !crossed_.contains(&sample)) ids.push_back(&sample);
    }
    const auto is_used = [](const ColumnSample& each) { return each.column->type() != pb::Column::IGNORE; };
    if (std::ssize(ids) == std::count_if(samples_.begin(), samples_.end(), is_used)) return;
    for (const ColumnSample* sample : ids) {
      sample->column->set_type(pb::Column::IGNORE);
      id_columns_.push_back(sample->column->name());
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
      numbers.push_back({value, labels_[row]});
    }
    sample.count = numbers.size();
    const auto is_flag = [](double value) { return value == 0 || value == 1; };
    if (!are_whole || std::ranges::all_of(sample.numbers(), is_flag)) return false;
    std::sort(numbers.begin(), numbers.end(), [](const LabelledNumber& a, const LabelledNumber& b) {
      return std::pair(a.value, a.label) < std::pair(b.value, b.label);
    });
    if (!AreCodes(numbers)) return AreRowNumbers(numbers, profile_.rows);
    sample.column->set_type(pb::Column::CATEGORICAL);
    code_columns_.push_back(sample.column->name());
    for (size_t i = 0; i < numbers.size(); ++i) {
      sample.hashes()[i] = HashCategory(std::to_string(static_cast<int64_t>(numbers[i].value)));
    }
    return false;
  }

  bool IsRowId(const ColumnSample& sample, const Sampler::Outcome& outcome) const {
    std::vector<uint64_t> hashes(sample.hashes().begin(), sample.hashes().end());
    std::sort(hashes.begin(), hashes.end());
    const auto distinct = static_cast<double>(std::unique(hashes.begin(), hashes.end()) - hashes.begin());
    return IsNearlyUnique(static_cast<double>(outcome.rows), distinct, profile_.rows);
  }

  double ValuesPerRow(int64_t rows) const {
    double values = 0;
    for (const ColumnSample& sample : samples_) {
      if (sample.column->type() == pb::Column::IGNORE) continue;
      values += IsBag(*sample.column) ? sample.bag_ids / static_cast<double>(rows) : 1;
    }
    return values;
  }

  // A few common values may be codes, so they keep a bin each, however small the data.
  int BinsFor(std::span<const double> sorted) const {
    size_t distinct = 1;
    for (size_t i = 1; i < sorted.size(); ++i) distinct += static_cast<size_t>(sorted[i] != sorted[i - 1]);
    constexpr size_t kRowsOfACommonValue = 30;
    const int usual = job_.features().numeric_bins();
    const bool are_few =
        std::cmp_less_equal(distinct, usual) && kRowsOfACommonValue * distinct <= sorted.size();
    return are_few ? usual : DefaultBins(job_, size_);
  }

  void ResolveNumbers(ColumnSample& sample, int64_t rows) {
    pb::Column& column = *sample.column;
    const std::span<double> values = sample.numbers();
    if (const std::string& cell = sample.spellings.SuspectedThousands(); !cell.empty()) {
      warnings_.push_back(
          absl::StrFormat("in column %s, %s is read as a fraction; if its point separates thousands, save "
                          "the file without such points",
                          Quote(column.name()), Quote(cell)));
    }
    std::sort(values.begin(), values.end());
    const auto is_flag_value = [](double value) { return value == 0 || value == 1; };
    // Scaling would blow a rare flag up, and bins would only repeat it.
    const bool is_flag = std::all_of(values.begin(), values.end(), is_flag_value);
    if (!column.has_transform()) {
      const bool scale_is_given = column.has_mean() || column.has_stddev();
      column.set_transform(!is_flag && !scale_is_given && HasHeavyTail(values) ? pb::Column::LOG
                                                                               : pb::Column::LINEAR);
    }
    const Moments moments = is_flag && std::ssize(values) == rows
                                ? Moments()
                                : MomentsOf(values, column.transform() == pb::Column::LOG);
    if (!column.has_mean()) column.set_mean(moments.mean);
    if (!column.has_stddev()) column.set_stddev(moments.stddev);

    if (!column.has_bins()) {
      const int usual = is_flag && std::ssize(values) == rows ? 0 : BinsFor(values);
      column.set_bins(column.bin_boundaries().empty() ? usual : column.bin_boundaries_size() + 1);
    }
    if (column.bin_boundaries().empty() && (column.bins() > 0 || crossed_.contains(&sample))) {
      const int bins = column.bins() > 0 ? column.bins() : pb::FeatureDefaults().numeric_bins();
      for (const double boundary : EqualFrequencyBoundaries(values, bins)) {
        column.add_bin_boundaries(boundary);
      }
    }
    const auto ones = static_cast<double>(std::count(values.begin(), values.end(), 1.0));
    size_.inputs_per_row += (is_flag ? ones / static_cast<double>(rows) : 1) + (column.bins() > 0 ? 1 : 0);
    sample.distinct = column.bin_boundaries_size() + 2;
    profile_.distinct_values[column.name()] = static_cast<double>(sample.distinct);
  }

  void ResolveCategories(ColumnSample& sample, const Sampler::Outcome& outcome) {
    pb::Column& column = *sample.column;
    if (column.type() == pb::Column::WEIGHTED) {
      if (!column.has_pooling() && !job_.features().has_pooling()) column.set_pooling(pb::SUM);
      // No learning rate suits both ids of weight 1 and ids of weight 100,000.
      constexpr double kLargestPlainWeight = 100;
      if (!column.has_transform()) {
        column.set_transform(sample.largest_weight > kLargestPlainWeight ? pb::Column::LOG
                                                                         : pb::Column::LINEAR);
      }
    }
    // A model from before normalize_text has learned the spellings apart.
    if (const BooleanSpelling spelling = sample.spellings.OfBooleans(); spelling != BooleanSpelling::kNone &&
                                                                        !column.has_boolean_spelling() &&
                                                                        job_.input().normalize_text()) {
      column.set_boolean_spelling(static_cast<pb::Column::BooleanSpelling>(spelling));
    }
    if (sample.spellings.IsVector()) {
      warnings_.push_back(
          absl::StrFormat("column %s holds lists of fractions, each of which is read as a category; if it is "
                          "a vector, give each entry a column of its own",
                          Quote(column.name())));
    }
    if (IsBag(column) && !column.has_mean_bag_size()) {
      column.set_mean_bag_size(std::round(100 * sample.bag_ids / static_cast<double>(outcome.rows)) / 100);
    }
    bag_ids_ += sample.bag_ids * TablesOfEncoding(column);
    size_.inputs_per_row += IsBag(column) ? InputsOfBag(sample, outcome.rows) : 1;
    // Bags may have had more values than the sample has room for.
    const double cut = std::max(1.0, sample.bag_ids / static_cast<double>(rows_));
    sample.distinct = CountDistinct(column.name(), sample.hashes(), cut, outcome);
    SizeExactTable(column, profile_.distinct_values[column.name()],
                   profile_.rows * std::max(1.0, column.mean_bag_size()));
    if (!column.has_identity_rows()) SizeTables(column, job_.features(), sample.distinct, sample.hashes());
  }

  // Sizes each for the values of all its columns, which then take that as given. Returns the memory that it
  // took.
  size_t SizeSharedTables(const Sampler::Outcome& outcome) {
    std::map<std::string, std::vector<ColumnSample*>> tables;
    for (ColumnSample& sample : samples_) {
      if (SharesTable(*sample.column)) tables[sample.column->shared_table()].push_back(&sample);
    }
    size_t bytes = 0;
    for (const auto& [name, members] : tables) {
      std::vector<uint64_t> hashes;
      hashes.reserve(members.size() * rows_);
      bytes = std::max(bytes, hashes.capacity() * sizeof(uint64_t));
      double ids = 0;
      double cut = 1;
      for (const ColumnSample* member : members) {
        hashes.insert(hashes.end(), member->hashes().begin(), member->hashes().end());
        const double own = IsBag(*member->column) ? member->bag_ids : static_cast<double>(outcome.rows);
        if (!IsBag(*member->column)) bag_ids_ += own * TablesOfEncoding(*member->column);  // As bags of one.
        ids += own;
        cut = std::max(cut, own / static_cast<double>(rows_));
      }
      const uint64_t distinct = CountDistinct(name, hashes, cut, outcome);
      pb::Column& first = *members[0]->column;
      SizeExactTable(first, profile_.distinct_values[name],
                     profile_.rows * ids / static_cast<double>(outcome.rows));
      if (!first.has_identity_rows()) SizeTables(first, job_.features(), distinct, hashes);
    }
    SpreadSharedSettings(job_);
    return bytes;
  }

  template <typename Settings>
  bool IsSummed(const Settings& own) const {
    return (own.has_pooling() ? own.pooling() : job_.features().pooling()) == pb::SUM;
  }

  double InputsOfBag(const ColumnSample& sample, int64_t rows) const {
    const pb::Column& column = *sample.column;
    const double weights = column.transform() == pb::Column::LOG ? sample.log_weights : sample.weights;
    return (column.type() == pb::Column::WEIGHTED ? weights : sample.bag_ids) /
           (IsSummed(column) ? static_cast<double>(rows) : std::max(1.0, sample.bag_ids));
  }

  // Sorts `hashes`, notes the likeliest number in the profile, and returns a generous one.
  uint64_t CountDistinct(const std::string& name, std::span<uint64_t> hashes, double cut,
                         const Sampler::Outcome& outcome) {
    std::sort(hashes.begin(), hashes.end());
    profile_.distinct_values[name] =
        ProjectDistinct(hashes, cut * profile_.rows / static_cast<double>(outcome.rows));
    return EstimateDistinct(hashes, outcome.saw_every_row && std::ssize(hashes) < rows_, outcome.share_read);
  }

  void ResolveAddresses(ColumnSample& sample, const Sampler::Outcome& outcome) {
    pb::Column& column = *sample.column;
    const std::span<const uint64_t> packed = sample.hashes();
    if (!column.has_ipv6()) {
      column.set_ipv6(
          std::any_of(packed.begin(), packed.end(), [](uint64_t each) { return !Unpack(each).is_v4(); }));
    }
    sample.address_parts = AddressPartsOf(column, job_.features(), ranges_);
    size_.inputs_per_row += static_cast<double>(sample.address_parts.size());
    double all_values = 0;
    double most_values = 0;
    for (const AddressPart& part : sample.address_parts) {
      std::vector<uint64_t> values(packed.size());
      std::transform(packed.begin(), packed.end(), values.begin(),
                     [&](uint64_t each) { return part.ValueOf(Unpack(each)); });
      sample.distinct = std::max(sample.distinct, CountDistinct(part.name, values, 1, outcome));
      all_values += profile_.distinct_values[part.name];
      most_values = std::max(most_values, profile_.distinct_values[part.name]);
      values.clear();
      for (const uint64_t each : packed) {
        if (!Unpack(each).is_v4()) values.push_back(part.ValueOf(Unpack(each)));
      }
      std::sort(values.begin(), values.end());
      profile_.distinct_ipv6[part.name] =
          ProjectDistinct(values, profile_.rows / static_cast<double>(outcome.rows));
    }
    profile_.distinct_values[column.name()] = all_values;
    SizeExactTable(column, most_values, profile_.rows);
    if (IpEncodingOf(column, job_.features()) == pb::PREFIXES)
      SizeTables(column, job_.features(), sample.distinct, {});
  }

  void ResolveCross(pb::Cross& cross, const CrossSample& sample, int64_t rows) {
    uint64_t distinct = 1;
    double likely = 1;
    double ids = sample.combinations * TablesOfEncoding(cross);
    bool is_bag = false;
    for (const auto& [name, member] : sample.members) {
      const bool takes_all_parts = member->column->type() == pb::Column::IP && name == member->column->name();
      if (takes_all_parts) ids *= static_cast<double>(member->address_parts.size());
      is_bag |= takes_all_parts || IsBag(*member->column);
      distinct = std::min<uint64_t>(distinct * member->distinct, 1 << 30);
      likely *= profile_.distinct_values[name];
    }
    if (is_bag) bag_ids_ += ids;
    size_.inputs_per_row += is_bag && IsSummed(cross) ? ids / static_cast<double>(rows) : 1;
    profile_.distinct_values[CrossName(cross)] = likely;
    SizeExactTable(cross, likely, profile_.rows * ids / static_cast<double>(rows));
    SizeTables(cross, job_.features(), distinct, {});
  }

  FileSystem& file_system_;
  const TextFiles& files_;
  const TextFiles& eval_files_;
  const IpRangeTables& ranges_;
  const RowSource row_source_;
  pb::Job& job_;
  std::vector<ColumnSample> samples_;
  std::vector<std::string> names_;  // Of the samples, and then the label.
  std::vector<CrossSample> crosses_;
  std::set<const ColumnSample*> crossed_;
  int64_t rows_ = 0;
  double bag_ids_ = 0;
  std::vector<std::string> warnings_;
  std::vector<double> labels_;  // Of the sampled rows.
  std::vector<std::string> code_columns_;
  std::vector<std::string> id_columns_;
  DataProfile profile_;
  DataSize size_;
  std::optional<Sampler> sampler_;
};

}  // namespace

absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files,
                                             const TextFiles& eval_files, const IpRangeTables& ranges,
                                             RowSource row_source, pb::Job& job) {
  return Inference(file_system, files, eval_files, ranges, row_source, job).Run();
}

}  // namespace tessera::engine
