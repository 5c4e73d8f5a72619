#include "tools/tune/admission.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/memory/host.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// A run measures what its plan could only estimate, and must not find its share too small.
constexpr uint64_t kHostMargin = 2 << 20;
constexpr uint64_t kCudaHostMargin = 128 << 20;
constexpr uint64_t kDeviceMargin = 32 << 20;

// Where a limit is only what was free a moment ago, others need some of it too.
uint64_t MostOfHost(uint64_t free) { return free - free / 8; }
uint64_t MostOfGpu(uint64_t free) { return free - free / 32; }

uint64_t UsableBytes(const SurveyedGpu& gpu, const pb::Machine& limits) {
  const std::optional<double> fraction = ParseFraction(limits.device_memory());
  uint64_t bytes = fraction ? static_cast<uint64_t>(*fraction * static_cast<double>(gpu.total_bytes))
                            : ParseBytes(limits.device_memory()).value_or(gpu.total_bytes);
  for (const std::string& others : limits.beside()) bytes -= std::min(bytes, ParseShares(others).value_or(0));
  return std::min(bytes, MostOfGpu(gpu.free_bytes));
}

}  // namespace

absl::Status Admission::Open(uint64_t own_bytes, bool may_use_gpus) {
  if (is_launched_) return absl::OkStatus();
  const uint64_t limit = ParseBytes(limits_.host_memory()).value_or(MostOfHost(AvailableHostBytes()));
  if (limit <= own_bytes) {
    return DoesNotFit(
        "the search itself needs %s, which leaves its trials nothing of %s. Raise --host-memory",
        FormatBytes(own_bytes), FormatBytes(limit));
  }
  own_bytes_ = own_bytes;
  host_bytes_ = limit - own_bytes;
  pool_.AddHost(host_bytes_);
  if (may_use_gpus) surveyor_.emplace();
  return absl::OkStatus();
}

absl::Status Admission::FindGpus(Reporter& reporter) {
  if (!surveyor_) return RunFailure("the search has --device cpu");
  TESSERA_ASSIGN_OR_RETURN(const std::vector<SurveyedGpu> gpus, surveyor_->Run());
  std::vector<std::string> sizes;
  for (const SurveyedGpu& gpu : gpus) {
    const uint64_t bytes =
        std::max<uint64_t>(UsableBytes(gpu, limits_), 1 << 10);  // The least limit there is.
    gpu_names_.push_back(gpu.name);
    gpu_bytes_.push_back(bytes);
    pool_.AddGpu(bytes);
    sizes.push_back(absl::StrFormat("%s of GPU %s", FormatBytes(bytes), gpu.name));
  }
  reporter.Note({"memory", "The trials share " + absl::StrJoin(sizes, ", ")});
  return absl::OkStatus();
}

uint64_t Admission::DeviceBytes(int count) const {
  std::vector<uint64_t> sorted = gpu_bytes_;
  std::ranges::sort(sorted, std::greater());
  return sorted[count - 1];
}

absl::Status Admission::PreparePlan(pb::Machine& machine, bool is_idle, Reporter& reporter) {
  if (host_bytes_ > 0) machine.set_host_memory(std::to_string(host_bytes_));
  if (!is_launched_ || !is_idle) {  // A plan that opens a GPU refuses a limit that is not free.
    machine.clear_device_memory();
    machine.clear_beside();
  }
  if (is_launched_) return absl::OkStatus();
  if (!machine.has_threads()) machine.set_threads(std::max(1, AvailableCores() / parallel_trials_));
  if (machine.device() == pb::Machine::CPU) return absl::OkStatus();
  const bool is_first = !survey_;
  if (is_first) survey_ = FindGpus(reporter);
  const std::string lack = survey_->ok()
                               ? absl::StrFormat("%d ranks need %d GPUs, and the host has %d",
                                                 machine.ranks(), machine.ranks(), gpu_bytes_.size())
                               : std::string(survey_->message());
  if (machine.ranks() <= std::ssize(gpu_bytes_)) {
    // With a stated size, the plan opens no GPU, and so takes nothing from the trials there.
    machine.set_device(pb::Machine::CUDA);
    machine.set_device_memory(std::to_string(DeviceBytes(machine.ranks())));
  } else if (machine.device() == pb::Machine::AUTO) {
    if (is_first) reporter.Note({"device", "Device: cpu, since " + lack});
    machine.set_device(pb::Machine::CPU);
  } else if (survey_->ok() || limits_.device() != pb::Machine::CUDA) {
    return DoesNotFit("%s", lack);
  } else {
    return RunFailure("--device cuda: %s. --device cpu runs without a GPU", lack);
  }
  return absl::OkStatus();
}

std::optional<MemoryPool::Share> Admission::TakeForPlan(bool is_idle) {
  if (is_idle) return MemoryPool::Share();
  return pool_.Take(plan_bytes_, 0, 0);
}

bool Admission::WasCrowded(const std::optional<TrialPlan>& plan) const {
  if (!is_launched_) return false;
  return !plan ||
         (plan->is_on_gpus && (gpu_bytes_.empty() || plan->has_tiers ||
                               plan->device.planned() > std::min(gpu_bytes_[0], plan->device.limit())));
}

void Admission::Learn(const TrialPlan& plan) {
  if (!is_launched_) return;
  if (host_bytes_ == 0) {
    host_bytes_ = limits_.has_host_memory() ? plan.host.limit() : MostOfHost(plan.host.limit());
    pool_.AddHost(host_bytes_);
  }
  if (plan.is_on_gpus && gpu_bytes_.empty()) {
    gpu_bytes_.push_back(limits_.has_device_memory() ? plan.device.limit() : MostOfGpu(plan.device.limit()));
    pool_.AddGpu(gpu_bytes_[0]);
  }
}

std::optional<MemoryPool::Share> Admission::Take(const TrialPlan& plan, bool takes_all,
                                                 pb::Machine& machine) {
  const int gpus = !plan.is_on_gpus ? 0 : is_launched_ ? 1 : machine.ranks();
  const uint64_t needed =
      plan.host.planned() + plan.host.planned() / 128 + (gpus > 0 ? kCudaHostMargin : kHostMargin);
  const uint64_t host = std::clamp(host_bytes_ / parallel_trials_, needed, needed + plan.kept_row_bytes);
  const auto size = [&](uint64_t wanted, uint64_t all) { return takes_all ? all : std::min(wanted, all); };
  std::optional<MemoryPool::Share> share =
      pool_.Take(size(host, host_bytes_),
                 gpus > 0 ? size(plan.device.planned() + kDeviceMargin, DeviceBytes(gpus)) : 0, gpus);
  if (!share) return std::nullopt;
  machine.set_host_memory(std::to_string(share->host_bytes));
  machine.clear_beside();
  machine.clear_device_memory();
  if (gpus > 0) machine.set_device_memory(std::to_string(share->device_bytes));
  return share;
}

std::string Admission::GpuNames(const MemoryPool::Share& share) const {
  if (is_launched_) return "";
  return absl::StrJoin(share.gpus, ",", [&](std::string* text, int gpu) { *text += gpu_names_[gpu]; });
}

}  // namespace tessera::engine
