#include "tools/serve/score_route.h"

#include "engine/base/text.h"
#include "engine/base/utf8.h"

namespace tessera::engine::serve {
namespace {

constexpr size_t kMostExamples = 10000;  // Errors could make the answer far larger than the request.

absl::Status ReadList(const ModelInfo& contract, size_t column, dom::array list, RequestBatch& batch,
                      Value& value) {
  const ColumnType type = contract.column_types[column];
  if (!ListWriter::Takes(type)) return BadJob("it is not a bag, so it takes no list");
  ListWriter writer(contract, column, batch);
  for (const dom::element member : list) {
    if (!IsScalar(member))
      return BadJob("%s",
                    type == ColumnType::kBag ? "a bag's values must be plain" : "its values must be numbers");
    TESSERA_RETURN_IF_ERROR(writer.Add(ValueOf(member)));
  }
  value = writer.Finish();
  return absl::OkStatus();
}

absl::Status ReadWeights(dom::object weights, RequestBatch& batch, Value& value) {
  std::string& text = batch.NewText() += '{';
  for (const auto [id, weight] : weights) {
    if (!IsScalar(weight)) return BadJob("its values must be numbers");
    if (text.size() > 1) text += ',';
    AppendJsonString(id, text);
    AppendJsonValue(ValueOf(weight), text += ':');
  }
  value = text += '}';
  return absl::OkStatus();
}

absl::Status ReadCell(const ModelInfo& contract, size_t column, dom::element cell, RequestBatch& batch,
                      Value& value) {
  if (IsScalar(cell)) {
    value = ValueOf(cell);
    return absl::OkStatus();
  }
  if (cell.is_array()) return ReadList(contract, column, cell.get_array().value_unsafe(), batch, value);
  if (contract.column_types[column] != ColumnType::kWeightedBag) return BadJob("an object is not a value");
  return ReadWeights(cell.get_object().value_unsafe(), batch, value);
}

// `cells` is scratch, with room for each column.
absl::Status AddExample(const ServedModel& served, dom::element example,
                        std::span<std::optional<dom::element>> cells, RequestBatch& batch) {
  dom::object fields;
  if (example.get(fields) != simdjson::SUCCESS) return BadJob("an example must be an object");
  const ModelInfo& contract = served.contract();
  std::ranges::fill(cells, std::nullopt);
  size_t next = 0;  // Most callers keep the model's order, which spares the hash.
  for (const auto [name, cell] : fields) {
    const int column =
        next < cells.size() && name == contract.columns[next] ? static_cast<int>(next) : served.PlaceOf(name);
    if (column < 0) continue;
    cells[column] = cell;
    next = column + 1;
  }
  const size_t start = batch.values.size();
  for (size_t column = 0; column < cells.size(); ++column) {
    const absl::Status status =
        cells[column] ? ReadCell(contract, column, *cells[column], batch, batch.values.emplace_back())
                      : BadJob("it is absent; null stands for a missing value");
    if (status.ok()) continue;
    batch.values.resize(start);
    return BadJob("column %s: %s", Quote(contract.columns[column]), status.message());
  }
  return absl::OkStatus();
}

void AppendPrediction(const RequestBatch& batch, size_t index, std::span<const std::string> classes,
                      std::string& json) {
  json += '{';
  for (size_t i = 0; i < classes.size(); ++i) {
    AppendJsonString(classes[i], json += i == 0 ? R"("probabilities":{)" : ",");
    AppendJsonNumber(double{batch.probabilities[index * classes.size() + i]}, json += ':');
  }
  if (!classes.empty()) json += "},";
  AppendJsonValue(batch.predictions[index].step, json += R"("step":)");
  AppendJsonNumber(batch.predictions[index].value, json += R"(,"value":)");
  json += '}';
}

}  // namespace

absl::StatusOr<Response> AnswerScore(const ServedModel& served, const Request& request, RequestBatch& batch,
                                     uint64_t& bad_examples) {
  TESSERA_ASSIGN_OR_RETURN(const dom::element root, ParseJson(request.body, batch.parser));
  dom::array examples;
  if (root["examples"].get(examples) != simdjson::SUCCESS)
    return BadJob(R"(the body must be {"examples": [{"COLUMN": VALUE, ...}, ...]})");
  if (examples.size() > kMostExamples) return DoesNotFit("the request has over %d examples", kMostExamples);

  std::vector<std::optional<dom::element>> cells(served.contract().columns.size());
  std::vector<absl::Status> faults;
  faults.reserve(examples.size());
  for (const dom::element example : examples) faults.push_back(AddExample(served, example, cells, batch));
  TESSERA_RETURN_IF_ERROR(batch.Score(served.model(), served.contract()));

  Response response;
  std::string& json = response.body;
  json.reserve(32 + 48 * faults.size());
  json += R"({"predictions":[)";
  size_t scored = 0;
  for (const absl::Status& fault : faults) {
    if (&fault != faults.data()) json += ',';
    if (fault.ok() && batch.predictions[scored].status.ok()) {
      AppendPrediction(batch, scored++, served.model().Classes(), json);
      continue;
    }
    ++bad_examples;
    AppendJsonError(fault.ok() ? batch.predictions[scored++].status.message() : std::string(fault.message()),
                    json);
  }
  json += "]}\n";
  return response;
}

}  // namespace tessera::engine::serve
