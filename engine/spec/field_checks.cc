#include "engine/spec/field_checks.h"

#include <cfloat>
#include <cmath>

#include "engine/base/text.h"

namespace tessera::engine {
namespace {

using google::protobuf::Message;

// `index` is that in a list, or -1.
double NumberOf(const Message& owner, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& of = *owner.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return index < 0 ? of.GetInt32(owner, field) : of.GetRepeatedInt32(owner, field, index);
    case FieldDescriptor::CPPTYPE_INT64:
      return static_cast<double>(index < 0 ? of.GetInt64(owner, field)
                                           : of.GetRepeatedInt64(owner, field, index));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return index < 0 ? of.GetFloat(owner, field) : of.GetRepeatedFloat(owner, field, index);
    default:
      return index < 0 ? of.GetDouble(owner, field) : of.GetRepeatedDouble(owner, field, index);
  }
}

absl::Status CheckNumber(const std::string& name, double value, const pb::Range& range, bool is_float) {
  if (range.positive() && !(value > 0)) return BadJob("%s is %g, but must be above 0", name, value);
  if (!std::isfinite(value)) return BadJob("%s is not a finite number", name);
  if (!range.has_min()) return absl::OkStatus();
  const double max = range.has_max() ? range.max() : FLT_MAX;
  if (is_float && (value == static_cast<float>(range.min()) || value == static_cast<float>(max)))
    return absl::OkStatus();
  return CheckRange(name, value, range.min(), max);
}

absl::Status CheckValues(const Message& owner, const FieldDescriptor* field, const std::string& name) {
  const pb::Range& range = field->options().GetExtension(pb::range);
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    return CheckSize(name, owner.GetReflection()->GetString(owner, field), static_cast<uint64_t>(range.min()),
                     static_cast<uint64_t>(range.max()));
  }
  const bool is_float = field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT;
  if (!field->is_repeated()) return CheckNumber(name, NumberOf(owner, field, -1), range, is_float);
  for (int i = 0; i < owner.GetReflection()->FieldSize(owner, field); ++i)
    TESSERA_RETURN_IF_ERROR(CheckNumber("an entry of " + name, NumberOf(owner, field, i), range, is_float));
  return absl::OkStatus();
}

std::string Marked(const std::string& name, const JobField& field) {
  return field.Flag() == nullptr ? name : "`" + field.path + "`";
}

}  // namespace

absl::Status CheckFields(pb::Job job) {
  absl::Status status;
  ForEachSetField(job, [&](const Message& owner, const JobField& field, const std::string& name) {
    const google::protobuf::FieldOptions& options = field.descriptor->options();
    if (options.HasExtension(pb::range))
      status.Update(CheckValues(owner, field.descriptor, Marked(name, field)));
    for (const std::string& rival_name : options.GetRepeatedExtension(pb::rival)) {
      const JobField& rival = *FindJobField(field.group->path + "." + rival_name);
      if (!IsSet(owner, *rival.descriptor)) continue;
      status.Update(BadJob("%s is given, and %s is too, but they contradict each other; give one",
                           Marked(name, field), Marked(rival.path, rival)));
    }
  });
  return status;
}

absl::Status ValidateRanks(const pb::Machine& machine) {
  pb::Job job;
  job.mutable_machine()->set_ranks(machine.ranks());
  job.mutable_machine()->set_timeout(machine.timeout());
  return CheckFields(job);
}

absl::Status CheckRange(const std::string& name, double value, double min, double max) {
  if (value >= min && value <= max) return absl::OkStatus();
  return BadJob("%s is %.10g, but must be %s", name, value,
                max == FLT_MAX || max == static_cast<double>(INT64_MAX)
                    ? absl::StrFormat("at least %.10g", min)
                    : absl::StrFormat("from %.10g to %.10g", min, max));
}

absl::Status CheckSize(const std::string& name, const std::string& text, uint64_t min, uint64_t max) {
  const std::optional<uint64_t> bytes = ParseBytes(text);
  if (!bytes)
    return BadJob("%s is %s, which is no size; write it like 512MiB, 11.17G or 16GB", name, Quote(text));
  if (*bytes >= min && *bytes <= max) return absl::OkStatus();
  return BadJob("%s is %s, but must be from %s to %s", name, Quote(text), FormatBytes(min), FormatBytes(max));
}

}  // namespace tessera::engine
