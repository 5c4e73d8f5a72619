#include "engine/config/validate.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"
#include "engine/data/text_encoding.h"
#include "engine/features/cell.h"
#include "engine/features/vocabulary.h"
#include "engine/spec/field_checks.h"
#include "engine/spec/settings.h"
#include "kernels/dense_operands.h"

namespace tessera::engine {
namespace {

constexpr double kMostRows = 4294967294;  // A slot has 32 bits.
constexpr double kMostUnits = 1 << 16;

// Keeps the first complaint.
class Checker {
 public:
  const absl::Status& status() const { return status_; }

  void Add(const absl::Status& status) { status_.Update(status); }
  template <typename... Args>
  void Require(bool holds, const absl::FormatSpec<Args...>& format, const Args&... args) {
    if (!holds) Add(BadJob(format, args...));
  }

 private:
  absl::Status status_;
};

void CheckInput(const pb::Input& input, Checker& check) {
  check.Require(input.multi_separator().size() == 1, "`input.multi_separator` is %s, but must be one byte",
                Quote(input.multi_separator()));
  const std::string separator = SeparatorOf(input);
  check.Require(
      !input.has_separator() || (!separator.empty() && separator.size() <= Dialect::kLongestSeparator &&
                                 separator.find_first_of("\"\r\n") == std::string::npos),
      "`input.separator` is %s, but must have 1 to %d bytes, and no quote or line end", Quote(separator),
      Dialect::kLongestSeparator);
  check.Require(!input.has_encoding() || TakesBytes(input) || IsKnownEncoding(input.encoding()),
                "`input.encoding` is %s, which iconv does not know; `iconv -l` lists the names",
                Quote(input.encoding()));
  const bool takes_names = input.format() == pb::Input::CSV || input.format() == pb::Input::TSV;
  check.Require(takes_names || input.column_names().empty(),
                "`input.format=%s` names the columns itself, so `input.column_names` contradicts it",
                absl::AsciiStrToLower(pb::Input::Format_Name(input.format())));
}

void CheckLabel(const pb::Job& job, Checker& check) {
  const pb::Label& label = job.label();
  check.Require(!label.column().empty(), "`label.column` is empty");
  check.Require(label.column() != label.weight_column(), "%s cannot be both the label and the weight",
                Quote(label.column()));
  check.Require(
      job.model().loss() == pb::Model::LOGISTIC || label.positive_size() + label.negative_size() == 0,
      "the %s, so `label.positive` and `label.negative` contradict it",
      job.model().loss() == pb::Model::SQUARED ? "squared loss takes numbers as labels"
                                               : "softmax loss takes label.classes");
  check.Require(!label.rates() || (job.model().loss() == pb::Model::LOGISTIC &&
                                   label.positive_size() + label.negative_size() == 0),
                "label.rates needs `model.loss=logistic`, and neither `label.positive` nor `label.negative`");
  check.Require(job.model().loss() == pb::Model::SOFTMAX || label.classes().empty(),
                "label.classes needs `model.loss=softmax`");
  if (!label.classes().empty())
    check.Add(CheckRange("the number of label.classes", label.classes_size(), 2, kMaxClasses));
  std::set<std::string> classes;
  for (const std::string& name : label.classes()) {
    check.Require(classes.insert(NormalizeLabel(name)).second, "label.classes has %s twice", Quote(name));
  }
  for (const std::string& positive : label.positive()) {
    for (const std::string& negative : label.negative()) {
      check.Require(NormalizeLabel(positive) != NormalizeLabel(negative),
                    "the label %s is both positive and negative", Quote(positive));
    }
  }
}

// Of a column or a cross. Only two tables together can have more ids than one has rows.
void CheckRows(const std::string& name, int64_t rows, pb::Encoding encoding, Checker& check) {
  if (rows != 0 && encoding != pb::QUOTIENT_REMAINDER)
    check.Add(CheckRange(name, static_cast<double>(rows), 1, kMostRows));
}

template <typename List>
void CheckAscending(const std::string& name, const List& list, Checker& check) {
  check.Require(std::ranges::adjacent_find(list, std::not_fn(std::less())) == list.end(), "%s must ascend",
                name);
}

void CheckEncoding(const std::string& prefix, const pb::Column& column, Checker& check) {
  const std::string encoding = pb::Encoding_Name(column.encoding());
  check.Require(!column.has_identity_rows() || column.encoding() == pb::PLAIN ||
                    column.encoding() == pb::QUOTIENT_REMAINDER,
                "%sidentity_rows and the encoding %s contradict each other", prefix, encoding);
  check.Require(
      column.type() != pb::Column::IP || column.encoding() == pb::PLAIN || column.encoding() == pb::EXACT,
      "%sthe type IP and the encoding %s contradict each other", prefix, encoding);
  CheckAscending(prefix + "ipv4_prefixes", column.ipv4_prefixes(), check);
  CheckAscending(prefix + "ipv6_prefixes", column.ipv6_prefixes(), check);
}

void CheckVocabulary(const std::string& prefix, const std::string& text, Checker& check) {
  check.Require(Vocabulary::FromText(text).has_value(),
                "%svocabulary is not base64 of 64-bit hashes; leave it out", prefix);
}

void CheckFeatures(const pb::Job& job, Checker& check) {
  std::set<std::string> names;
  for (const pb::Column& column : job.columns()) {
    const std::string prefix = "column " + Quote(column.name()) + ": ";
    check.Require(!column.name().empty(), "an entry of columns has no name");
    check.Require(names.insert(column.name()).second, "%sit has two entries; merge them", prefix);
    CheckRows(prefix + "hash_buckets", column.hash_buckets(), column.encoding(), check);
    CheckRows(prefix + "identity_rows", column.identity_rows(), column.encoding(), check);
    CheckEncoding(prefix, column, check);
    check.Require(!column.has_list_separator() || column.list_separator().size() == 1,
                  "%slist_separator must be one byte", prefix);
    check.Require(column.type() != pb::Column::TEXT || !column.has_identity_rows(),
                  "%sthe type TEXT and identity_rows contradict each other", prefix);
    check.Require(!column.has_identity_rows() || !column.has_hash_buckets(),
                  "%sidentity_rows and hash_buckets contradict each other", prefix);
    CheckAscending(prefix + "bin_boundaries", column.bin_boundaries(), check);
    std::set<std::string_view> ids;
    for (const pb::Column::Number& number : column.numbers()) {
      const std::string own = prefix + "number " + Quote(number.id()) + ": ";
      check.Require(ids.insert(WithoutZeroFraction(number.id())).second, "%sit is given twice", own);
      CheckAscending(own + "bin_boundaries", number.bin_boundaries(), check);
    }
    CheckVocabulary(prefix, column.vocabulary(), check);
  }
  std::set<std::multiset<std::string>> crossed;
  for (const pb::Cross& cross : job.crosses()) {
    const std::string prefix = "cross " + Quote(CrossName(cross)) + ": ";
    check.Require(cross.columns_size() >= 2, "%sit needs two or more columns, as in a:b", prefix);
    check.Require(crossed.emplace(cross.columns().begin(), cross.columns().end()).second,
                  "%sit is given twice", prefix);
    CheckRows(prefix + "hash_buckets", cross.hash_buckets(), cross.encoding(), check);
    CheckVocabulary(prefix, cross.vocabulary(), check);
  }
}

// A shared setting that every part overrides may have any value, and stored jobs have such.
pb::Job WithoutOverriddenSettings(pb::Job job) {
  ClearFields(job, [&](const JobField& field) {
    return field.group != nullptr && field.group->path == "training.optimizer" &&
           std::ranges::all_of(kParts, [&](Part part) {
             return IsSet(OwnOptimizer(job.training(), part), *field.descriptor);
           });
  });
  return job;
}

void CheckOptimizers(const pb::Training& training, Checker& check) {
  for (const Part part : kParts) {
    const pb::Optimizer optimizer = OptimizerOf(training, part);
    const std::string prefix = absl::StrFormat("the %s optimizer's ", PartName(part));
    check.Require(optimizer.type() != pb::Optimizer::FTRL || optimizer.initial_accumulator() > 0,
                  "%sinitial_accumulator is 0, but must be above 0", prefix);
    check.Add(CheckRange(prefix + "weight_decay", optimizer.weight_decay(), 0,
                         1 / double{optimizer.learning_rate()}));
  }
}

void CheckEarlyStopping(const pb::Job& job, Checker& check) {
  const pb::Training& training = job.training();
  const bool holds_none = training.has_holdout() && training.holdout() == 0;
  check.Require(!holds_none || !training.refit(),
                "training.refit finds its length on held-out rows, so `training.holdout=0` contradicts it");
  check.Require(!holds_none || !ChecksChangeTraining(training) || !job.input().eval_files().empty(),
                "`training.patience` and `training.plateau_factor` need rows to score; give "
                "`input.eval_files`, or a `training.holdout` above 0");
  check.Require(!training.refit() || job.warm_start().empty(),
                "training.refit starts again from nothing, so `warm_start` contradicts it");
}

void CheckMachine(const pb::Machine& machine, Checker& check) {
  constexpr uint64_t kAnySize = uint64_t{1} << 62;
  if (machine.has_device_memory() && !ParseFraction(machine.device_memory())) {
    check.Add(CheckSize("`machine.device_memory`, unless a fraction up to 1,", machine.device_memory(),
                        1 << 10, kAnySize));
  }
  for (const std::string& share : machine.beside()) {
    check.Require(ParseShares(share).has_value(), "`machine.beside` is %s; write it like 819MiB or 13x819MiB",
                  Quote(share));
  }
  for (const pb::TablePlacement& table : machine.tables()) {
    const std::string prefix = "machine.tables " + Quote(table.name()) + ": ";
    check.Require(table.has_placement() || table.has_rank(), "%sgive a placement or a rank", prefix);
    check.Add(CheckRange(prefix + "rank", table.rank(), 0, machine.ranks() - 1));
    check.Require(!table.has_rank() || !table.has_placement() || table.placement() == pb::WHOLE,
                  "%sonly a WHOLE table has a rank", prefix);
  }
}

}  // namespace

absl::Status ValidateJob(const pb::Job& job) {
  TESSERA_RETURN_IF_ERROR(CheckFields(WithoutOverriddenSettings(job)));
  Checker check;
  CheckInput(job.input(), check);
  CheckLabel(job, check);
  CheckFeatures(job, check);
  for (const int units : HiddenLayers(job.model()))
    check.Add(CheckRange("a hidden layer's size", units, 1, kMostUnits));
  CheckOptimizers(job.training(), check);
  CheckEarlyStopping(job, check);
  check.Require(
      job.training().best_metric() != pb::Training::AUC || job.model().loss() == pb::Model::LOGISTIC,
      "only the logistic loss has an AUC, so training.best_metric contradicts it");
  CheckMachine(job.machine(), check);
  return check.status();
}

}  // namespace tessera::engine
