#include "tools/serve/input_tensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cstring>
#include <optional>

#include "engine/base/text.h"
#include "kernels/formulas/half.h"
#include "tools/serve/messages.h"

namespace tessera::engine::serve {
namespace {

static_assert(std::endian::native == std::endian::little, "as binary tensors are");

// One byte of a request can be a value, which takes fifty times that in a batch.
constexpr uint64_t kMostExamples = 100000;
constexpr uint64_t kMostValues = 4000000;

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

struct Datatype {
  std::string_view name;
  size_t bytes = 0;  // 0 where each element has its length before it.
  Value (*load)(const char*) = nullptr;
};

template <typename T>
constexpr Datatype Plain(std::string_view name) {
  return {name, sizeof(T), [](const char* bytes) { return Value(Load<T>(bytes)); }};
}

constexpr std::array kDatatypes = {
    Datatype{"BYTES"},
    Plain<float>("FP32"),
    Plain<double>("FP64"),
    Plain<int64_t>("INT64"),
    Plain<int32_t>("INT32"),
    Plain<int16_t>("INT16"),
    Plain<int8_t>("INT8"),
    Plain<uint64_t>("UINT64"),
    Plain<uint32_t>("UINT32"),
    Plain<uint16_t>("UINT16"),
    Plain<uint8_t>("UINT8"),
    Datatype{"BOOL", 1, [](const char* bytes) { return Value(*bytes != 0); }},
    Datatype{"FP16", 2, [](const char* bytes) { return Value(FromHalf(Load<HalfBits>(bytes))); }},
    Datatype{"BF16", 2, [](const char* bytes) {
               return Value(std::bit_cast<float>(uint32_t{Load<uint16_t>(bytes)} << 16));
             }}};

struct InputTensor {
  const Datatype* type = nullptr;
  uint64_t examples = 0;
  uint64_t width = 1;
  std::optional<dom::array> data;  // Or else:
  std::string_view bytes;
};

absl::Status ReadShape(dom::element input, InputTensor& tensor) {
  dom::array shape;
  if (input["shape"].get(shape) != simdjson::SUCCESS || shape.size() > 2 ||
      shape.at(0).get(tensor.examples) != simdjson::SUCCESS ||
      (shape.size() == 2 && (shape.at(1).get(tensor.width) != simdjson::SUCCESS || tensor.width == 0)))
    return BadJob(
        "its shape must be [N] or [N, 1] for N examples, or [N, K] for bags or vectors of K values");
  if (tensor.examples > kMostExamples) return DoesNotFit("it has over %d examples", kMostExamples);
  if (tensor.width > kMostValues) return DoesNotFit("it has over %d values", kMostValues);
  return absl::OkStatus();
}

// Takes its bytes, if it has any, off the front of `binary`.
absl::StatusOr<InputTensor> Describe(dom::element input, std::string_view& binary) {
  InputTensor tensor;
  TESSERA_RETURN_IF_ERROR(ReadShape(input, tensor));
  std::string_view type;
  if (input["datatype"].get(type) != simdjson::SUCCESS) return BadJob("it has no datatype");
  tensor.type = std::ranges::find(kDatatypes, type, &Datatype::name);
  if (tensor.type == kDatatypes.end()) {
    std::vector<std::string> names;
    names.reserve(kDatatypes.size());
    for (const Datatype& each : kDatatypes) names.emplace_back(each.name);
    return BadJob("there is no datatype %s%s", Quote(type), SuggestNearest(type, names));
  }
  if (uint64_t size = 0; input["parameters"]["binary_data_size"].get(size) == simdjson::SUCCESS) {
    if (size > binary.size()) {
      return BadJob(
          "its binary_data_size is %d, but %d bytes are left behind the JSON, whose length the header %s "
          "gives",
          size, binary.size(), kJsonLengthHeader);
    }
    tensor.bytes = binary.substr(0, size);
    binary.remove_prefix(size);
  } else if (input["data"].get(tensor.data.emplace()) != simdjson::SUCCESS) {
    return BadJob("it needs a list as its data, or a binary_data_size");
  }
  return tensor;
}

// Clients print a float with the digits of a double. It is to mean what it does as bytes: 0.1, not
// 0.100000001.
Value AsFloatIfExact(const Value& value) {
  const double* const real = std::get_if<double>(&value.content());
  if (real == nullptr || std::abs(*real) > FLT_MAX || static_cast<float>(*real) != *real) return value;
  return static_cast<float>(*real);
}

// The data may be flat, or have a list for each example.
template <typename Use>
absl::Status ForEachJsonElement(const InputTensor& tensor, const Use& use) {
  const bool is_float = tensor.type->name == "FP32";
  const auto take = [&](dom::element element) {
    if (!IsScalar(element)) return BadJob("its data must be strings, numbers, booleans or null");
    return use(is_float ? AsFloatIfExact(ValueOf(element)) : ValueOf(element));
  };
  for (const dom::element element : *tensor.data) {
    if (dom::array row; element.get(row) != simdjson::SUCCESS) {
      TESSERA_RETURN_IF_ERROR(take(element));
    } else if (row.size() != tensor.width) {
      return BadJob("a list in its data has %d values, and its shape says %d", row.size(), tensor.width);
    } else {
      for (const dom::element member : row) TESSERA_RETURN_IF_ERROR(take(member));
    }
  }
  return absl::OkStatus();
}

template <typename Use>
absl::Status ForEachBinaryElement(const InputTensor& tensor, const Use& use) {
  const Datatype& type = *tensor.type;
  for (std::string_view rest = tensor.bytes; !rest.empty();) {
    const size_t start = type.bytes == 0 ? sizeof(uint32_t) : 0;
    const size_t size = type.bytes == 0 && rest.size() >= start ? Load<uint32_t>(rest.data()) : type.bytes;
    if (start + size > rest.size()) return BadJob("its binary data ends inside a value");
    TESSERA_RETURN_IF_ERROR(use(type.bytes == 0 ? Value(rest.substr(start, size)) : type.load(rest.data())));
    rest.remove_prefix(start + size);
  }
  return absl::OkStatus();
}

absl::Status FillColumn(const ModelInfo& contract, size_t column, const InputTensor& tensor,
                        RequestBatch& batch) {
  if (tensor.width > 1 && !ListWriter::Takes(contract.column_types[column]))
    return BadJob("it is neither a bag nor a vector, so its shape must be [N] or [N, 1]");
  const uint64_t expected = tensor.examples * tensor.width;
  uint64_t count = 0;
  size_t place = column;
  std::optional<ListWriter> list;
  const auto use = [&](const Value& value) {
    if (++count > expected) return absl::OkStatus();
    if (tensor.width > 1) {
      if (!list) list.emplace(contract, column, batch);
      TESSERA_RETURN_IF_ERROR(list->Add(value));
      if (count % tensor.width != 0) return absl::OkStatus();
    }
    batch.values[std::exchange(place, place + contract.columns.size())] = list ? list->Finish() : value;
    list.reset();
    return absl::OkStatus();
  };
  TESSERA_RETURN_IF_ERROR(tensor.data ? ForEachJsonElement(tensor, use) : ForEachBinaryElement(tensor, use));
  return count == expected ? absl::OkStatus()
                           : BadJob("it has %d values, and its shape says %d", count, expected);
}

absl::Status OfInput(std::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrFormat("input %s: %s", Quote(name), status.message())};
}

}  // namespace

absl::Status ReadInputTensors(const ServedModel& served, dom::array inputs, std::string_view binary,
                              RequestBatch& batch) {
  const ModelInfo& contract = served.contract();
  std::vector<InputTensor> tensors(contract.columns.size());
  std::vector<std::string> unused;  // A few, as the misspellings that they may be.
  for (const dom::element input : inputs) {
    std::string_view name;
    if (input["name"].get(name) != simdjson::SUCCESS)
      return BadJob("each input must be an object with a name");
    const absl::StatusOr<InputTensor> tensor = Describe(input, binary);
    TESSERA_RETURN_IF_ERROR(OfInput(name, tensor.status()));
    const int column = served.PlaceOf(name);
    if (column < 0) {
      if (unused.size() < 12) unused.emplace_back(name);
    } else if (std::exchange(tensors[column], *tensor).type != nullptr) {
      return BadJob("input %s is there twice", Quote(name));
    }
  }
  if (!binary.empty()) return BadJob("%d bytes behind the JSON belong to no input", binary.size());

  for (size_t column = 0; column < tensors.size(); ++column) {
    const std::string& name = contract.columns[column];
    if (tensors[column].type == nullptr) {
      return BadJob("input %s is absent; the model needs one for each column%s", Quote(name),
                    unused.empty() ? "" : ", and does not use " + QuoteSome(unused));
    }
    if (tensors[column].examples != tensors[0].examples) {
      return BadJob("input %s has %d examples, and input %s has %d", Quote(name), tensors[column].examples,
                    Quote(contract.columns[0]), tensors[0].examples);
    }
  }
  const uint64_t values = tensors[0].examples * tensors.size();
  if (values > kMostValues) return DoesNotFit("the request has over %d values", kMostValues);
  batch.values.resize(values);
  for (size_t column = 0; column < tensors.size(); ++column)
    TESSERA_RETURN_IF_ERROR(
        OfInput(contract.columns[column], FillColumn(contract, column, tensors[column], batch)));
  return absl::OkStatus();
}

}  // namespace tessera::engine::serve
