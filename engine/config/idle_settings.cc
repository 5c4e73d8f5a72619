#include "engine/config/idle_settings.h"

#include <algorithm>
#include <initializer_list>
#include <map>

#include "engine/config/feature_schema.h"
#include "engine/config/shared_tables.h"
#include "engine/spec/field_options.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Each of these returns why a condition does not hold, or nothing if it does.
std::string Unless(bool holds, const std::string& reason) { return holds ? "" : reason; }

bool HasPrefixes(const pb::Job& job, const pb::Column& column) {
  return column.type() == pb::Column::IP && IpEncodingOf(column, job.features()) == pb::PREFIXES;
}

// Of a column or a cross.
template <typename Settings>
std::string WhyEncodingLacks(pb::Condition condition, const Settings& own) {
  const std::map<pb::Condition, bool> holds = {
      {pb::PLAIN_ENCODING, own.encoding() == pb::PLAIN},
      {pb::EXACT_ENCODING, own.encoding() == pb::EXACT},
      {pb::INEXACT_ENCODING, own.encoding() != pb::EXACT},
      {pb::QUOTIENT_REMAINDER_ENCODING, own.encoding() == pb::QUOTIENT_REMAINDER},
      {pb::MULTI_HASH_ENCODING, own.encoding() == pb::MULTI_HASH},
      {pb::SEVERAL_TABLES, TablesOfEncoding(own) != 1}};
  return Unless(holds.at(condition), "its encoding is " + pb::Encoding_Name(own.encoding()));
}

std::string WhyColumnLacks(pb::Condition condition, const pb::Job& job, const pb::Column& column) {
  const pb::Column::Type type = column.type();
  const auto unless = [&](bool holds) {
    if (holds) return std::string();
    return "it is " + pb::Column::Type_Name(type) +
           (type == pb::Column::IP ? " with " + pb::IpEncoding_Name(IpEncodingOf(column, job.features()))
                                   : "");
  };
  switch (condition) {
    case pb::NUMERIC_TYPE:
      return unless(type == pb::Column::NUMERIC);
    case pb::NUMERIC_OR_WEIGHTED_TYPE:
      return unless(type == pb::Column::NUMERIC || type == pb::Column::WEIGHTED);
    case pb::OWN_OR_DERIVED_NUMBERS:
      return unless(type == pb::Column::NUMERIC || TypeOf(column).derive != nullptr);
    case pb::DERIVED_NUMBERS:
      return unless(TypeOf(column).derive != nullptr);
    case pb::LIST_TYPE:
      return unless(type == pb::Column::MULTI || type == pb::Column::WEIGHTED);
    case pb::TIME_TYPE:
      return unless(type == pb::Column::TIME);
    case pb::VECTOR_TYPE:
      return unless(type == pb::Column::VECTOR);
    case pb::CATEGORICAL_TYPE:
      return unless(type == pb::Column::CATEGORICAL);
    case pb::BAG_TYPE:
      return unless(IsBag(column));
    case pb::IP_TYPE:
      return unless(type == pb::Column::IP);
    case pb::CATEGORIES:
      return unless(HasCategories(column));
    case pb::HASHED_CATEGORIES:
      return Unless(HasCategories(column) && !column.has_identity_rows(), "it is not hashed");
    case pb::IP_PREFIXES:
      return unless(HasPrefixes(job, column));
    case pb::CATEGORIES_OR_IP_PREFIXES:
      return unless(HasCategories(column) || HasPrefixes(job, column));
    default:
      return WhyEncodingLacks(condition, column);
  }
}

// Whether `optimizer`, which is one of the job's, serves a part that has one of these types.
bool Serves(const pb::Job& job, const google::protobuf::Message& optimizer,
            std::initializer_list<pb::Optimizer::Type> types) {
  const pb::Training& training = job.training();
  return std::ranges::any_of(kParts, [&](Part part) {
    return HasPart(job.model(), part) && std::ranges::count(types, OptimizerOf(training, part).type()) > 0 &&
           (&optimizer == &training.optimizer() || &optimizer == &OwnOptimizer(training, part));
  });
}

// A cross takes all parts of an address or a time as a bag.
bool HasBags(const pb::Job& job) {
  const auto has_parts = [&](const std::string& name) {
    const pb::Column* column = CrossedColumn(job, name);
    return column != nullptr && column->name() == name &&
           (column->type() == pb::Column::IP || column->type() == pb::Column::TIME);
  };
  return std::ranges::any_of(job.columns(), IsBag) ||
         std::ranges::any_of(job.crosses(), [&](const pb::Cross& cross) {
           return std::ranges::any_of(cross.columns(), has_parts);
         });
}

bool HasUnsizedTable(const pb::Job& job) {
  const auto is_unsized = [](const auto& own) {
    return own.encoding() != pb::EXACT && !own.has_hash_buckets();
  };
  return std::ranges::any_of(job.crosses(), is_unsized) ||
         std::ranges::any_of(job.columns(), [&](const pb::Column& column) {
           return is_unsized(column) &&
                  (HasPrefixes(job, column) || (HasCategories(column) && !column.has_identity_rows()));
         });
}

// `owner` is the message whose field needs it.
std::string WhyLacking(pb::Condition condition, const pb::Job& job, const google::protobuf::Message& owner) {
  using O = pb::Optimizer;
  const pb::Model& model = job.model();
  const pb::Training& training = job.training();
  const bool is_deep = HasPart(model, Part::kEmbedding);
  const bool has_eval_files = !job.input().eval_files().empty();
  const bool may_have_gpu = job.machine().device() != pb::Machine::CPU;
  const auto has_column = [&](pb::Column::Type type) {
    return std::ranges::count(job.columns(), type, &pb::Column::type) > 0;
  };
  const auto has_numbers = [](const pb::Column& column) { return !column.numbers().empty(); };
  switch (condition) {
    case pb::WIDE_PART:
      return Unless(HasPart(model, Part::kWide), "the model has no wide part");
    case pb::DEEP_PART:
      return Unless(is_deep, "the model has no deep part");
    case pb::EMBEDDINGS:
      return Unless(is_deep || model.loss() == pb::Model::SOFTMAX, "wide weights always have 32 bits");
    case pb::DCN_MODEL:
      return Unless(model.type() == pb::Model::DCN, "the model is not DCN");
    case pb::DLRM_OR_DCN_MODEL:
      return Unless(model.type() == pb::Model::DLRM || model.type() == pb::Model::DCN,
                    "the model is not DLRM or DCN");
    case pb::LEAKY_ACTIVATION:
      return Unless(model.activation() == pb::Model::LEAKY_RELU, "the activation is not LEAKY_RELU");
    case pb::SQUARED_LOSS:
      return Unless(model.loss() == pb::Model::SQUARED, "the loss is not SQUARED");
    case pb::ONE_OUTPUT:
      return Unless(model.loss() != pb::Model::SOFTMAX, "with SOFTMAX, every class starts at 0");
    case pb::ROW_WEIGHTS:
      return Unless(!job.label().weight_column().empty(), "the rows have no weights");
    case pb::QUOTABLE_TEXT:
      return Unless(job.input().format() != pb::Input::CRITEO, "Criteo text has no quotes");

    case pb::EVAL_FILES:
      return Unless(has_eval_files, "there are no evaluation files");
    case pb::SOMETHING_TO_EVALUATE:
      return Unless(has_eval_files || (MakesChecks(training) && !training.refit()),
                    "there are no evaluation files");
    case pb::EVALUATION_MIDWAY:
      return Unless(training.has_eval_every() || ChecksChangeTraining(training),
                    "nothing is evaluated before the end (`training.eval_every`)");
    case pb::HELD_OUT_ROWS:
      return Unless(training.holdout() != 0, "no rows are held out");
    case pb::HOLDOUT_COLUMN:
      return Unless(!training.holdout_by().empty(),
                    "no column decides which rows are held out (`training.holdout_by`)");
    case pb::HOLDOUT_BY_TIME:
      return Unless(training.holdout_latest(), "rows are not held out by time");
    case pb::DECAYING_RATES:
      return Unless(Decays(training), "the rates do not decay (`training.decay`)");
    case pb::PLATEAU_CUTS:
      return Unless(training.has_plateau_factor(), "the rates are never cut (`training.plateau_factor`)");
    case pb::SAVED_MODEL:
      return Unless(SavesModel(job), "`training.checkpoint_steps=0` saves nothing");

    case pb::A_GPU:
      return Unless(may_have_gpu, "the device is the CPU");
    case pb::A_GPU_FOR_BF16:
      return Unless(may_have_gpu || job.precision() != pb::Job::BF16, "a CPU multiplies in FP32");
    case pb::SEVERAL_RANKS:
      return Unless(job.machine().ranks() != 1, "one rank holds every table");

    case pb::ANY_BAG:
      return Unless(HasBags(job), "no column is MULTI");
    case pb::ANY_BAG_OR_SHARED_TABLE:
      return Unless(HasBags(job) || std::ranges::any_of(job.columns(), SharesTable), "no column is MULTI");
    case pb::ANY_NUMBER:
      return Unless(has_column(pb::Column::NUMERIC) || std::ranges::any_of(job.columns(), has_numbers),
                    "no column is NUMERIC");
    case pb::ANY_ADDRESS:
      return Unless(has_column(pb::Column::IP), "no column is IP");
    case pb::ANY_TIME:
      return Unless(has_column(pb::Column::TIME) || training.holdout_latest(), "no column is TIME");
    case pb::ANY_UNSIZED_TABLE:
      return Unless(HasUnsizedTable(job), "no hashed table lacks a size of its own");

    case pb::ADAM_OPTIMIZER:
      return Unless(Serves(job, owner, {O::ADAM}), "only ADAM uses it");
    case pb::FTRL_OPTIMIZER:
      return Unless(Serves(job, owner, {O::FTRL}), "only FTRL uses it");
    case pb::DIVIDING_OPTIMIZER:
      return Unless(Serves(job, owner, {O::ADAM, O::ADAGRAD, O::ROWWISE_ADAGRAD}),
                    "SGD and FTRL do not use it");
    case pb::ACCUMULATING_OPTIMIZER:
      return Unless(Serves(job, owner, {O::FTRL, O::ADAGRAD, O::ROWWISE_ADAGRAD}),
                    "SGD and ADAM do not use it");
    default:
      break;
  }
  if (const auto* column = dynamic_cast<const pb::Column*>(&owner))
    return WhyColumnLacks(condition, job, *column);
  return WhyEncodingLacks(condition, dynamic_cast<const pb::Cross&>(owner));
}

}  // namespace

// A field comes after those that its conditions look at, so one pass is enough.
std::vector<Remark> DropIdleSettings(pb::Job& job) {
  std::vector<Remark> sentences;
  const bool has_precision = job.has_precision();
  ForEachSetField(job, [&](google::protobuf::Message& owner, const JobField& field, const std::string& name) {
    for (const int condition : field.descriptor->options().GetRepeatedExtension(pb::needs)) {
      const std::string reason = WhyLacking(static_cast<pb::Condition>(condition), job, owner);
      if (reason.empty()) continue;
      owner.GetReflection()->ClearField(&owner, field.descriptor);
      sentences.push_back({"idle_setting", absl::StrFormat("%s has no effect: %s", name, reason)});
      return;
    }
  });
  if (has_precision) job.set_precision(job.precision());  // A complete job names it.
  return sentences;
}

}  // namespace tessera::engine
