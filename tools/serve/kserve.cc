#include "tools/serve/kserve.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "tessera/version.h"
#include "tools/serve/input_tensors.h"

namespace tessera::engine::serve {
namespace {

struct Output {
  enum class Kind : uint8_t { kProbability, kNumber, kClass, kClassProbabilities };

  const char* name() const { return kind == Kind::kClassProbabilities ? "probabilities" : "prediction"; }
  const char* datatype() const {
    return kind == Kind::kNumber ? "FP64" : kind == Kind::kClass ? "BYTES" : "FP32";
  }

  Kind kind;
  bool is_binary = false;
};

std::vector<Output> OutputsOf(const ServedModel& served) {
  if (!served.model().Classes().empty()) return {{Output::Kind::kClass}, {Output::Kind::kClassProbabilities}};
  return {{served.contract().predicts_probability ? Output::Kind::kProbability : Output::Kind::kNumber}};
}

bool IsTrue(simdjson::simdjson_result<dom::element> flag, bool otherwise) {
  bool value = false;
  return flag.get(value) == simdjson::SUCCESS ? value : otherwise;
}

absl::StatusOr<std::vector<Output>> RequestedOutputs(const ServedModel& served, dom::element root) {
  std::vector<Output> all = OutputsOf(served);
  for (Output& output : all) output.is_binary = IsTrue(root["parameters"]["binary_data_output"], false);
  dom::array asked;
  if (root["outputs"].get(asked) != simdjson::SUCCESS || asked.size() == 0)
    return all;  // NOLINT(readability-container-size-empty)
  std::vector<Output> chosen;
  for (const dom::element each : asked) {
    std::string_view name;
    if (each["name"].get(name) != simdjson::SUCCESS)
      return BadJob("each output must be an object with a name");
    const auto found = std::ranges::find(all, name, &Output::name);
    if (found == all.end()) {
      return BadJob("there is no output %s; the model has 'prediction'%s", Quote(name),
                    all.size() > 1 ? " and 'probabilities'" : "");
    }
    if (std::ranges::count(chosen, name, &Output::name) > 0)
      return BadJob("output %s is there twice", Quote(name));
    for (const char* extension : {"classification", "shared_memory_region"}) {
      if (each["parameters"][extension].error() == simdjson::SUCCESS)
        return BadJob("output %s: the parameter '%s' is not supported", Quote(name), extension);
    }
    chosen.push_back({found->kind, IsTrue(each["parameters"]["binary_data"], found->is_binary)});
  }
  return chosen;
}

// Leaves the object open.
void AppendDescription(const Output& output, int64_t examples, size_t classes, std::string& json) {
  json.append(R"({"name":")").append(output.name()).append(R"(","datatype":")").append(output.datatype());
  AppendJsonValue(examples, json += R"(","shape":[)");
  if (output.kind == Output::Kind::kClassProbabilities) AppendJsonValue(classes, json += ',');
  json += ']';
}

// As bytes, or as the inside of a JSON list.
void AppendElements(const Output& output, const RequestBatch& batch, std::span<const std::string> classes,
                    std::string& out) {
  const size_t start = out.size();
  const auto separate = [&]() -> std::string& { return out.size() == start ? out : out += ','; };
  const auto append_bytes = [&](auto number) {
    out.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const auto append = [&](auto number) {
    output.is_binary ? append_bytes(number) : AppendJsonNumber(number, separate());
  };
  if (output.kind == Output::Kind::kClassProbabilities) {
    std::ranges::for_each(batch.probabilities, append);
    return;
  }
  for (const Prediction& prediction : batch.predictions) {
    if (output.kind == Output::Kind::kProbability) {
      append(static_cast<float>(prediction.value));
    } else if (output.kind == Output::Kind::kNumber) {
      append(prediction.value);
    } else if (const std::string& name = classes[static_cast<size_t>(prediction.value)]; output.is_binary) {
      append_bytes(static_cast<uint32_t>(name.size()));
      out += name;
    } else {
      AppendJsonString(name, separate());
    }
  }
}

absl::Status CheckExamples(std::span<const Prediction> predictions, uint64_t& bad_examples) {
  const auto is_bad = [](const Prediction& each) { return !each.status.ok(); };
  const auto first = std::ranges::find_if(predictions, is_bad);
  if (first == predictions.end()) return absl::OkStatus();
  const auto count = std::ranges::count_if(predictions, is_bad);
  bad_examples += count;
  return BadJob("%d of %d examples cannot be scored. The first is at index %d: %s", count, predictions.size(),
                first - predictions.begin(), first->status.message());
}

}  // namespace

Response ServerMetadata() {
  static const std::string version = GetBuildInfo().version;
  return {.body = R"({"name":"tessera","version":")" + version +
                  R"(","extensions":["binary_tensor_data"]})"
                  "\n"};
}

Response ModelMetadata(const ServedModel& served, const std::string& name) {
  const std::vector<std::string>& classes = served.model().Classes();
  std::string json = absl::StrFormat(R"({"name":"%s","versions":["%s"],"platform":"tessera","inputs":[)",
                                     name, kModelVersion);
  const auto separate = [&]() -> std::string& { return json.back() == '[' ? json : json += ','; };
  for (const std::string& column : served.contract().columns) {
    AppendJsonString(column, separate() += R"({"name":)");
    json += R"(,"datatype":"BYTES","shape":[-1]})";
  }
  json += R"(],"outputs":[)";
  for (const Output& output : OutputsOf(served)) {
    AppendDescription(output, -1, classes.size(), separate());
    json += '}';
  }
  absl::StrAppendFormat(&json, R"(],"parameters":{"step":%d,"classes":[)", served.step());
  for (const std::string& each : classes) AppendJsonString(each, separate());
  return {.body = json + "]}}\n"};
}

absl::StatusOr<Response> AnswerInfer(const ServedModel& served, const std::string& name,
                                     const Request& request, RequestBatch& batch, uint64_t& bad_examples) {
  const std::string_view body = request.body;
  size_t json_length = body.size();
  if (!request.json_length.empty() &&
      (!absl::SimpleAtoi(request.json_length, &json_length) || json_length > body.size())) {
    return BadJob("%s is %s, and must be a length within the body's %d bytes", kJsonLengthHeader,
                  Quote(request.json_length), body.size());
  }
  const absl::StatusOr<dom::element> parsed = ParseJson(body.substr(0, json_length), batch.parser);
  if (!parsed.ok() && json_length < body.size()) {
    return BadJob("%s. The JSON is the first %d bytes, as %s says", parsed.status().message(), json_length,
                  kJsonLengthHeader);
  }
  TESSERA_ASSIGN_OR_RETURN(const dom::element root, parsed);
  dom::array inputs;
  if (root["inputs"].get(inputs) != simdjson::SUCCESS) {
    return BadJob(
        R"(the body must be {"inputs": [{"name": "COLUMN", "datatype": "BYTES", "shape": [N], "data": [...]}, ...]})");
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Output> outputs, RequestedOutputs(served, root));
  TESSERA_RETURN_IF_ERROR(ReadInputTensors(served, inputs, body.substr(json_length), batch));
  TESSERA_RETURN_IF_ERROR(batch.Score(served.model(), served.contract()));
  TESSERA_RETURN_IF_ERROR(CheckExamples(batch.predictions, bad_examples));

  Response response;
  std::string& json = response.body;
  json.reserve(256);
  json.append(R"({"model_name":")").append(name).append(R"(","model_version":")").append(kModelVersion) +=
      '"';
  if (std::string_view id; root["id"].get(id) == simdjson::SUCCESS) AppendJsonString(id, json += R"(,"id":)");
  AppendJsonValue(batch.predictions.empty() ? served.step() : batch.predictions[0].step,
                  json += R"(,"parameters":{"step":)");
  json += R"(},"outputs":[)";
  std::string binary;
  const std::vector<std::string>& classes = served.model().Classes();
  for (const Output& output : outputs) {
    if (&output != outputs.data()) json += ',';
    AppendDescription(output, std::ssize(batch.predictions), classes.size(), json);
    if (output.is_binary) {
      const size_t start = binary.size();
      AppendElements(output, batch, classes, binary);
      AppendJsonValue(binary.size() - start, json += R"(,"parameters":{"binary_data_size":)");
      json += "}}";
    } else {
      AppendElements(output, batch, classes, json += R"(,"data":[)");
      json += "]}";
    }
  }
  json += "]}\n";
  if (std::ranges::any_of(outputs, &Output::is_binary)) {
    response.content_type = "application/octet-stream";
    response.headers.emplace_back(kJsonLengthHeader, std::to_string(json.size()));
    json += binary;
  }
  return response;
}

}  // namespace tessera::engine::serve
