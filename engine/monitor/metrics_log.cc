#include "engine/monitor/metrics_log.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "engine/base/status.h"
#include "engine/base/stopwatch.h"
#include "engine/io/output_file.h"
#include "engine/monitor/job_files.h"
#include "proto/tensorboard.pb.h"

namespace tessera::engine {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
constexpr std::string_view kEventsSuffix = ".tessera";

// CRC-32C, masked as TensorBoard's records have it. They are too short for a table to pay.
uint32_t MaskedCrc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

std::string RecordOf(const pb::BoardEvent& event) {
  const auto bytes_of = [](auto number) {
    return std::string(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const std::string payload = event.SerializeAsString();
  const std::string length = bytes_of(uint64_t{payload.size()});
  return length + bytes_of(MaskedCrc(length)) + payload + bytes_of(MaskedCrc(payload));
}

absl::Status RemoveEvents(FileSystem& file_system, const std::string& folder) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfThere(file_system, folder));
  for (const std::string& name : names) {
    if (name.starts_with(kEventsPrefix) && WithoutDraftSuffix(name).ends_with(kEventsSuffix)) {
      TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(folder, name)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

void MetricsLog::GiveUpUnless(const absl::Status& status) {
  if (status.ok()) return;
  reporter_.Warn({"metrics_lost", absl::StrFormat("%s, so no more metrics are logged", status.message())});
  lines_.reset();
  events_.reset();
}

absl::Status MetricsLog::Write(int64_t step, double time, const Values& values) {
  nlohmann::ordered_json line = {{"step", step}, {"time", time}};
  pb::BoardEvent event;
  event.set_step(step);
  event.set_time(time);
  for (const auto& [name, value] : values) {
    constexpr size_t kMostPoints = 512;
    Thinned& curve = curves_[name];
    if (curve.last.step == step) continue;  // A finished job that is run again evaluates again.
    curve.last = {step, value};
    if (curve.count++ % curve.stride == 0) curve.points.push_back(curve.last);
    if (curve.points.size() == kMostPoints) {
      std::erase_if(curve.points, [i = 0](const Point& /*point*/) mutable { return i++ % 2 == 1; });
      curve.stride *= 2;
    }
    line[name] = value;
    pb::BoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(name);
    scalar.set_value(static_cast<float>(value));
  }
  if (lines_ == nullptr || !event.has_summary()) return absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(lines_->Append(line.dump() + "\n"));
  return events_->Append(RecordOf(event));
}

// Passes over what a kill has torn.
absl::Status MetricsLog::Replay(const ReadableFile& file, int64_t last_step) {
  std::string piece(64 << 10, '\0');
  for (uint64_t offset = 0;;) {
    TESSERA_ASSIGN_OR_RETURN(const size_t size, file.ReadAt(offset, piece));
    std::string_view rest(piece.data(), size);
    if (rest.find('\n') == std::string_view::npos) return absl::OkStatus();
    for (size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
      auto line = nlohmann::ordered_json::parse(rest.substr(0, end), nullptr, false);
      rest.remove_prefix(end + 1);
      offset += end + 1;
      if (!line.is_object() || !line["step"].is_number_integer() || !line["time"].is_number() ||
          line["step"] > last_step)
        continue;
      Values values;
      for (const auto& [name, value] : line.items()) {
        if (name != "step" && name != "time" && value.is_number()) values.emplace_back(name, value);
      }
      TESSERA_RETURN_IF_ERROR(Write(line["step"], line["time"], values));
    }
  }
}

// Both files start afresh, so that neither shows a step twice.
absl::Status MetricsLog::Rewrite(FileSystem& file_system, const std::string& job_directory,
                                 const std::string& earlier, int64_t last_step) {
  lines_.reset();
  events_.reset();
  curves_.clear();
  const std::string lines = JoinPath(job_directory, kMetricsName);
  const std::string folder = JoinPath(job_directory, kBoardFolder);
  TESSERA_RETURN_IF_ERROR(file_system.CreateDirectories(folder));
  TESSERA_RETURN_IF_ERROR(RemoveEvents(file_system, folder));
  const std::string events =
      JoinPath(folder, absl::StrFormat("%s%.0f%s", kEventsPrefix, WallTime(), kEventsSuffix));
  TESSERA_ASSIGN_OR_RETURN(lines_, file_system.Create(lines));
  TESSERA_ASSIGN_OR_RETURN(events_, file_system.Create(events));
  pb::BoardEvent header;
  header.set_time(WallTime());
  header.set_file_version("brain.Event:2");
  TESSERA_RETURN_IF_ERROR(events_->Append(RecordOf(header)));
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(JoinPath(earlier, kMetricsName)));
  if (info.kind == FileInfo::Kind::kFile && last_step > 0) {
    TESSERA_ASSIGN_OR_RETURN(const auto file, file_system.Open(JoinPath(earlier, kMetricsName)));
    TESSERA_RETURN_IF_ERROR(Replay(*file, last_step));
  }
  TESSERA_RETURN_IF_ERROR(lines_->Publish());
  TESSERA_RETURN_IF_ERROR(events_->Publish());
  TESSERA_ASSIGN_OR_RETURN(lines_, file_system.Extend(lines));
  TESSERA_ASSIGN_OR_RETURN(events_, file_system.Extend(events));
  return absl::OkStatus();
}

void MetricsLog::Open(FileSystem& file_system, const std::string& job_directory, const std::string& earlier,
                      int64_t last_step) {
  GiveUpUnless(Rewrite(file_system, job_directory, earlier, last_step));
}

absl::Status MetricsLog::Remove(FileSystem& file_system, const std::string& job_directory) {
  const std::string folder = JoinPath(job_directory, kBoardFolder);
  TESSERA_RETURN_IF_ERROR(RemoveEvents(file_system, folder));
  RemoveIfEmpty(folder);
  return file_system.Remove(JoinPath(job_directory, kMetricsName));
}

void MetricsLog::Add(int64_t step, const Values& values) { GiveUpUnless(Write(step, WallTime(), values)); }

MetricsLog::Curve MetricsLog::CurveOf(const std::string& name) const {
  const auto found = curves_.find(name);
  if (found == curves_.end()) return {};
  Curve curve = found->second.points;
  if (curve.back().step != found->second.last.step) curve.push_back(found->second.last);
  return curve;
}

}  // namespace tessera::engine
