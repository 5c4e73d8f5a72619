#include "engine/io/frame/arrow_schema.h"

#include <cstring>
#include <map>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"

namespace tessera::engine {
namespace {

using Kind = Storage::Kind;
using Sense = Meaning::Kind;
using Shape = ParquetColumn::Shape;

struct Scalar {
  Storage storage;
  ValueType type = ValueType::kText;
  Meaning::Type meaning;
};

// Number `place` of those behind the colon, as in "d:19,4".
int ParameterOf(std::string_view format, size_t place, int otherwise = 0) {
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(format.substr(format.find(':') + 1)), ',');
  int value = 0;
  return place < parts.size() && absl::SimpleAtoi(parts[place], &value) ? value : otherwise;
}

bool IsUuid(const ArrowSchema& schema) {
  const char* at = schema.metadata;
  const auto take_count = [&] {
    int32_t count = 0;
    std::memcpy(&count, std::exchange(at, at + sizeof(count)), sizeof(count));
    return count;
  };
  const auto take_text = [&] {
    const int32_t size = take_count();
    return std::string_view(std::exchange(at, at + size), size);
  };
  for (int pairs = at == nullptr ? 0 : take_count(); pairs > 0; --pairs) {
    const std::string_view key = take_text();
    if (take_text() == "arrow.uuid" && key == "ARROW:extension:name") return true;
  }
  return false;
}

std::optional<Scalar> ScalarOf(const ArrowSchema& schema) {
  static const std::map<std::string_view, Scalar> kPlain = {
      {"n", {{Kind::kNull}}},
      {"b", {{Kind::kBoolean}, ValueType::kBoolean}},
      {"c", {{Kind::kSigned, 1}, ValueType::kInteger}},
      {"s", {{Kind::kSigned, 2}, ValueType::kInteger}},
      {"i", {{Kind::kSigned, 4}, ValueType::kInteger}},
      {"l", {{Kind::kSigned, 8}, ValueType::kInteger}},
      {"C", {{Kind::kUnsigned, 1}, ValueType::kInteger}},
      {"S", {{Kind::kUnsigned, 2}, ValueType::kInteger}},
      {"I", {{Kind::kUnsigned, 4}, ValueType::kInteger}},
      {"L", {{Kind::kUnsigned, 8}, ValueType::kText, {Sense::kUnsigned}}},
      {"e", {{Kind::kFixed, 2}, ValueType::kReal, {Sense::kHalf}}},
      {"f", {{Kind::kFloat, 4}, ValueType::kReal}},
      {"g", {{Kind::kFloat, 8}, ValueType::kReal}},
      {"u", {{Kind::kText, 4}}},
      {"U", {{Kind::kText, 8}}},
      {"vu", {{Kind::kView, 16}}},
      {"z", {{Kind::kText, 4}, ValueType::kBytes}},
      {"Z", {{Kind::kText, 8}, ValueType::kBytes}},
      {"vz", {{Kind::kView, 16}, ValueType::kBytes}},
      {"tdD", {{Kind::kSigned, 4}, ValueType::kText, {Sense::kDate}}},
      {"tdm", {{Kind::kDateInMillis, 8}, ValueType::kText, {Sense::kDate}}}};
  static const std::map<char, int64_t> kPerSecond = {
      {'s', 1}, {'m', 1000}, {'u', 1'000'000}, {'n', 1'000'000'000}};
  const std::string_view format = schema.format;
  if (const auto plain = kPlain.find(format); plain != kPlain.end()) return plain->second;
  if (format == "w:16" && IsUuid(schema)) return Scalar{{Kind::kFixed, 16}, ValueType::kText, {Sense::kUuid}};
  if (format.starts_with("w:")) return Scalar{{Kind::kFixed, ParameterOf(format, 0)}, ValueType::kBytes};
  if (format.starts_with("d:")) {
    return Scalar{{Kind::kFixed, ParameterOf(format, 2, 128) / 8},
                  ValueType::kText,
                  {Sense::kDecimal, ParameterOf(format, 1)}};
  }
  if (format.size() < 3 || !kPerSecond.contains(format[2])) return std::nullopt;
  const int64_t per_second = kPerSecond.at(format[2]);
  if (format.starts_with("tD")) return kPlain.at("l");  // Parquet holds a duration as its ticks.
  if (format.starts_with("ts"))
    return Scalar{{Kind::kSigned, 8}, ValueType::kText, {Sense::kTimestamp, 0, per_second}};
  if (!format.starts_with("tt")) return std::nullopt;
  return Scalar{{Kind::kSigned, per_second <= 1000 ? 4 : 8}, ValueType::kText, {Sense::kTime, 0, per_second}};
}

bool IsStruct(const ArrowSchema& schema) { return std::string_view(schema.format) == "+s"; }
std::string NameOf(const ArrowSchema& schema) { return schema.name == nullptr ? "" : schema.name; }

// Fills in how `leaf` holds its lists, if `schema` is one.
bool TakeList(const ArrowSchema& schema, FrameLeaf& leaf) {
  const std::string_view format = schema.format;
  const bool is_fixed = format.starts_with("+w:");
  const bool has_views = format == "+vl" || format == "+vL";
  if (schema.n_children != 1 ||
      !(is_fixed || has_views || format == "+l" || format == "+L" || format == "+m"))
    return false;
  leaf.list = is_fixed    ? FrameLeaf::List::kFixed
              : has_views ? FrameLeaf::List::kViews
                          : FrameLeaf::List::kOffsets;
  leaf.list_width = is_fixed ? ParameterOf(format, 0) : format.ends_with('L') ? 8 : 4;
  return true;
}

// The same for its values. Returns their type, or nothing if they cannot be read.
std::optional<ValueType> TakeValues(const ArrowSchema& schema, FrameLeaf& leaf) {
  const std::optional<Scalar> own = ScalarOf(schema);
  const std::optional<Scalar> values = schema.dictionary != nullptr ? ScalarOf(*schema.dictionary) : own;
  if (!own || !values) return std::nullopt;
  if (schema.dictionary != nullptr) {
    const bool has_indices = own->storage.kind == Kind::kSigned || own->storage.kind == Kind::kUnsigned;
    if (!has_indices || schema.dictionary->dictionary != nullptr) return std::nullopt;
    leaf.indices = own->storage;
  }
  leaf.storage = values->storage;
  leaf.meaning = values->meaning;
  return values->type;
}

bool IsNumber(std::optional<ValueType> type, const FrameLeaf& leaf) {
  return type == ValueType::kInteger || type == ValueType::kReal || leaf.meaning.kind == Sense::kDecimal;
}

// None unless `schema` is a map to numbers.
std::vector<FrameLeaf> LeavesOfMap(const ArrowSchema& schema, FrameLeaf keys) {
  if (!TakeList(schema, keys) || schema.children[0]->n_children != 2) return {};
  keys.is_part = true;
  FrameLeaf values = keys;
  keys.inner_path = {0};
  values.inner_path = {1};
  ArrowSchema** const entry = schema.children[0]->children;
  if (!TakeValues(*entry[0], keys) || !IsNumber(TakeValues(*entry[1], values), values)) return {};
  return {keys, values};
}

// None unless the struct `schema` is a vector of Spark ML.
std::vector<FrameLeaf> LeavesOfVector(const ArrowSchema& schema, const FrameLeaf& start) {
  constexpr std::array kNames = {"type", "size", "indices", "values"};
  std::vector<FrameLeaf> leaves;
  for (int i = 0; i < schema.n_children && schema.n_children == std::ssize(kNames); ++i) {
    const ArrowSchema& field = *schema.children[i];
    FrameLeaf& leaf = leaves.emplace_back(start);
    leaf.path.push_back(i);
    leaf.is_part = true;
    const bool is_list = TakeList(field, leaf);
    if (NameOf(field) != kNames.at(i) || is_list != (i >= 2) ||
        !IsNumber(TakeValues(is_list ? *field.children[0] : field, leaf), leaf))
      return {};
  }
  return leaves;
}

void AddColumn(ParquetColumn column, const std::vector<FrameLeaf>& leaves, FrameSchema& all) {
  all.columns.push_back(std::move(column));
  all.leaves_of.emplace_back();
  for (const FrameLeaf& leaf : leaves) {
    all.leaves_of.back().push_back(static_cast<int>(all.leaves.size()));
    all.leaves.push_back(leaf);
  }
}

void AddColumns(const ArrowSchema& schema, const std::string& name, FrameLeaf leaf, FrameSchema& all) {
  if (std::string_view(schema.format) == "+m") {
    const std::vector<FrameLeaf> leaves = LeavesOfMap(schema, leaf);
    if (leaves.empty()) return AddColumn({name, "a map to other values than numbers"}, {}, all);
    return AddColumn({name, "", Shape::kMap, ValueType::kJson}, leaves, all);
  }
  if (IsStruct(schema)) {
    if (const std::vector<FrameLeaf> leaves = LeavesOfVector(schema, leaf);
        !leaves.empty() && !leaf.path.empty())
      return AddColumn({name, "", Shape::kSparkVector}, leaves, all);
    const std::string prefix = leaf.path.empty() ? "" : name + ".";
    leaf.path.push_back(0);
    for (int& i = leaf.path.back(); i < schema.n_children; ++i)
      AddColumns(*schema.children[i], prefix + NameOf(*schema.children[i]), leaf, all);
    return;
  }
  const bool is_list = TakeList(schema, leaf);
  const ArrowSchema* values = is_list ? schema.children[0] : &schema;
  for (; IsStruct(*values) && values->n_children == 1; values = values->children[0])
    leaf.inner_path.push_back(0);
  if (const std::optional<ValueType> type = TakeValues(*values, leaf))
    return AddColumn({name, "", is_list ? Shape::kList : Shape::kScalar, *type}, {leaf}, all);
  const std::string what =
      IsStruct(*values) ? "structs"
      : TakeList(*values, leaf)
          ? "lists"
          : "Arrow's type " + Quote((values->dictionary != nullptr ? values->dictionary : values)->format);
  AddColumn({name, (is_list ? "a list of " : "") + what}, {}, all);
}

// Whether it has the children that its readers go to.
bool HasShapeOf(const ArrowSchema& schema, const ArrowArray& array) {
  if (array.n_children != schema.n_children ||
      (array.dictionary == nullptr) != (schema.dictionary == nullptr))
    return false;
  for (int i = 0; i < schema.n_children; ++i) {
    if (!HasShapeOf(*schema.children[i], *array.children[i])) return false;
  }
  return true;
}

}  // namespace

absl::Status BatchStream::Check(int error) {
  if (error == 0) return absl::OkStatus();
  const char* const cause = stream_.get_last_error(&stream_);
  return RunFailure("the Arrow stream failed: %s",
                    cause != nullptr ? cause : std::generic_category().message(error));
}

absl::StatusOr<FrameSchema> BatchStream::ReadSchema() {
  if (stream_.release == nullptr) return BadJob("the Arrow stream has been released already");
  TESSERA_RETURN_IF_ERROR(Check(stream_.get_schema(&stream_, &schema_)));
  if (!IsStruct(schema_))
    return BadData("the Arrow stream has a single array; give a table of named columns");
  FrameSchema all;
  AddColumns(schema_, "", {}, all);
  return all;
}

absl::StatusOr<std::optional<Owned<ArrowArray>>> BatchStream::Next() {
  while (true) {
    Owned<ArrowArray> batch;
    TESSERA_RETURN_IF_ERROR(Check(stream_.get_next(&stream_, &batch)));
    if (batch.release == nullptr) return std::nullopt;
    if (!HasShapeOf(schema_, batch))
      return BadData("a batch of the Arrow stream has other columns than its schema");
    if (batch.length > 0) return std::optional(std::move(batch));
  }
}

}  // namespace tessera::engine
